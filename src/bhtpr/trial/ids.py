"""Telling when one participant's id only looks like another's."""

import unicodedata
from collections.abc import Container

from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import ConflictError, ErasedError

# Cyrillic and Greek letters that are drawn as Latin ones. Capitals go first, as some are drawn unlike their
# small letters.
_TWINS = str.maketrans(
    "АВЕКМНОРСТХУІЈЅΑΒΕΖΗΙΚΜΝΟΡΤΥΧаеорсхуіјѕԁοιρν", "ABEKMHOPCTXYIJSABEZHIKMNOPTYXaeopcxyijsdoipv"
)
# Invisible characters outside Unicode's categories for them: fillers, a joiner and variation selectors.
_BLANKS = [0x34F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, *range(0x180B, 0x1810), *range(0xFE00, 0xFE10)]
_TWINS |= dict.fromkeys([*_BLANKS, *range(0xE0100, 0xE01F0)]) | {ord("−"): "-"}  # type: ignore[arg-type]


def appearance(name: str) -> str:
    """The same for ids that differ only in letter case, spaces, invisible characters or look-alike ones."""
    letters = unicodedata.normalize("NFKC", name).translate(_TWINS).casefold()
    kinds = zip(letters, map(unicodedata.category, letters), strict=True)
    seen = ("-" if kind == "Pd" else letter for letter, kind in kinds if kind not in ("Cf", "Zs", "Zl", "Zp"))
    return unicodedata.normalize("NFC", "".join(seen))


def check_newcomer(
    name: str, seed: SecretSeed, appearances: Container[str], erased_tags: Container[str]
) -> None:
    """Refuse an id that is not enrolled, if it was erased or looks like another."""
    if seed.tag(name) in erased_tags or seed.tag(appearance(name)) in erased_tags:
        raise ErasedError("participant", "This participant was erased, and the id cannot be used again.")
    if appearance(name) in appearances:
        raise ConflictError(
            "participant",
            "This id differs from another participant's only in letter case, spaces, or invisible or "
            "look-alike characters. Nothing was done. Send that id exactly, or a clearly new one.",
        )
