"""Self-contained HTML pages. Templates extend base.html, and every value in them is escaped."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bhtpr import __version__
from bhtpr.files.archive import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def inline_image(image: "Figure | Path") -> str:
    """A figure or a PNG file as the `src` of an image. Templates have it as a filter."""
    if isinstance(image, Path):
        png = image.read_bytes()
    else:
        from bhtpr.report.style import DOTS_PER_INCH  # Pages with no figure never load Matplotlib.

        buffer = io.BytesIO()
        image.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
        png = buffer.getvalue()
    return "data:image/png;base64," + base64.b64encode(png).decode()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("bhtpr.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["version"] = __version__
    templates.filters["inline_image"] = inline_image
    return templates


def render_page(template: str, /, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def write_page(path: str | Path, template: str, /, **values: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(render_page(template, **values), encoding="utf-8")
