from jinja2 import ChoiceLoader, DictLoader

from bhtpr.experiments.intervals import mean_interval
from bhtpr.report import page, style


def test_a_users_text_stays_text_in_pages_and_plots(monkeypatch, tmp_path):
    name = r"_<script>$\nonsense$"
    figure, (axes,) = style.new_figure()
    style.plot_band(axes, [1, 2], mean_interval([[1, 2], [2, 4]]), name)
    style.legend_below(figure)
    source = """{% extends "base.html" %}{% block title %}{{ name }}{% endblock %}
    {% block content %}{{ figure | picture(name) }}{% endblock %}"""
    loader = ChoiceLoader([DictLoader({"mine.html": source}), page._templates().loader])
    monkeypatch.setattr(page._templates(), "loader", loader)

    page.write_page(tmp_path / "page.html", "mine.html", name=name, figure=figure)

    html = (tmp_path / "page.html").read_text()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;") == 3
    assert 'src="data:image/png;base64,iVBOR' in html
    assert len(figure.legends[0].texts) == 1
