import numpy as np
import pytest

from bhtpr import InputError
from bhtpr.files.archive import open_archive, save_archive


def test_any_damaged_byte_is_reported_or_harmless(tmp_path):
    save_archive(path := tmp_path / "saved.npz", "thing", 1, {}, {"values": np.arange(5)})
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        for flip in (1, 0x40, 0xFF):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
            try:
                with open_archive(path, "thing", 1) as (_, arrays):
                    assert arrays["values"].tolist() == [0, 1, 2, 3, 4]
            except InputError:
                refused += 1
    assert refused > len(whole)


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "saved.npz", header=np.array([{}], object))
    with pytest.raises(InputError, match="damaged"), open_archive(tmp_path / "saved.npz", "thing", 1):
        pass
