"""Self-contained HTML pages. Templates extend base.html, and every value in them is escaped."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bhtpr import __version__
from bhtpr.files.archive import replacing
from bhtpr.report.tables import with_labelled_cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PIXELS_PER_INCH = 110


def picture(figure: Figure, description: str) -> Markup:
    """The figure as drawn, and restacked for a phone, which changes it. Templates have this as a filter."""
    from bhtpr.report.narrow import stack_panels  # Pages with no figure never load Matplotlib.

    wide, width = _inline(figure), round(PIXELS_PER_INCH * figure.get_figwidth())
    stack_panels(figure)
    narrow = _inline(figure), round(PIXELS_PER_INCH * figure.get_figwidth())
    return Markup(
        '<picture><source media="screen and (max-width: 44rem)" srcset="{}" width="{}">'
        '<img src="{}" width="{}" alt="{}"></picture>'
    ).format(*narrow, wide, width, description)


def _inline(figure: Figure) -> str:
    from bhtpr.report.style import DOTS_PER_INCH

    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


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
    templates.filters["picture"] = picture
    return templates


def render_page(template: str, /, **values: Any) -> str:
    return with_labelled_cells(_templates().get_template(template).render(values))


def write_page(path: str | Path, template: str, /, **values: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(render_page(template, **values), encoding="utf-8")
