"""The service's pages in a real browser, which can reach nothing but the service."""

import pytest
from playwright.sync_api import expect, sync_playwright

from bhtpr import Study
from tests.trial.cohort import HOME, study_text
from tests.trial.conftest import only
from tests.trial.server import KEY, MONITOR_KEY

pytestmark = only("sqlite")


@pytest.fixture
def browser(chromium):
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[offline, "--no-proxy-server"])


def watched(page):
    hosts, complaints = set(), []
    page.on(
        "request", lambda request: request.url.startswith("http") and hosts.add(request.url.split("/")[2])
    )
    page.on("console", lambda message: complaints.append(message.text))
    return hosts, complaints


def test_the_monitoring_page_shows_the_trial_and_keeps_up_with_it(new_trial, serve, browser):
    name = "<script>window.ran = 1</script> $walk$"
    trial, server = new_trial(Study.from_text(study_text().replace("Walking prompts", name))), serve()
    for time in range(3):
        server.decide("p1", time, HOME if time else {})
    credentials = {"username": "anyone", "password": MONITOR_KEY}
    page = browser.new_page(http_credentials=credentials, viewport={"width": 400, "height": 800})
    hosts, complaints = watched(page)
    page.goto(server.url)
    assert page.inner_text("h1") == f"Trial monitor: {name}"
    assert any("missing context" in text for text in page.locator(".alert.yellow").all_inner_texts())
    assert page.inner_text("dt:text-is('Decisions') + dd") == "3"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    assert page.evaluate("!window.ran && document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("form, button, input").count() == 0
    assert trial.status()["head"] in page.inner_text("main")

    trial.pause()
    # Let the browser's own clock run past one reload. It stops there, which must not be in the next.
    policy = {"policy": "pauseIfNetworkFetchesPending", "budget": 90_000}
    page.context.new_cdp_session(page).send("Emulation.setVirtualTimePolicy", policy)
    expect(page.get_by_text("nobody is treated")).to_be_visible(timeout=90_000)
    # That page's clock may have stopped before its last table was parsed.
    whole = browser.new_page(http_credentials=credentials)
    whole.goto(server.url)
    assert whole.inner_text("tbody td:nth-last-child(2)") == "0.00"
    assert (hosts, complaints) == ({f"127.0.0.1:{server.port}"}, [])


def test_a_wrong_password_gets_a_page(new_trial, serve, browser):
    new_trial()
    page = browser.new_page(http_credentials={"username": "anyone", "password": "wrong"})
    assert page.goto(serve().url).status == 401
    assert page.inner_text("h1") == "This page needs the monitoring key"


@pytest.mark.parametrize(("prefix", "rules"), [("", ""), ("/hospital/trial", '[time]\nmax_gap = "18h"')])
def test_the_docs_work_offline_under_any_prefix_and_so_do_their_examples(
    new_trial, serve, browser, prefix, rules
):
    text = study_text(rules, columns='episode = "stay"', reward="range = [5, 9]").replace(
        "[0, 1]", '["no", "tip"]'
    )
    trial, server, page = new_trial(Study.from_text(text), effect=None), serve(), browser.new_page()
    hosts, complaints = watched(page)

    def strip_prefix(route):
        """As a proxy would."""
        path = route.request.url.removeprefix(server.url)
        assert path.startswith(prefix)
        route.fulfill(response=route.fetch(url=server.url + path.removeprefix(prefix)))

    page.route(f"{server.url}/**", strip_prefix)
    page.goto(f"{server.url}{prefix}/docs")
    page.click("button.authorize")
    page.fill(".modal-ux input", KEY)
    page.click(".modal-ux button.authorize")
    page.click(".modal-ux button.btn-done")
    for path in ("/v1/decisions", "/v1/outcomes"):
        block = page.locator(f".opblock:has([data-path='{path}'])")
        for button in (".opblock-summary-control", ".try-out__btn", ".execute"):
            block.locator(button).click()
        expect(block.locator(".live-responses-table .response .response-col_status")).to_have_text(
            "200", timeout=60_000
        )
    status, schema = trial.status(), server.http.get("/openapi.json").json()
    assert (status["decisions"], status["outcomes"], status["fallbacks"]) == (1, 1, 0)
    body = schema["paths"]["/v1/decisions"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["properties"]["context"]["properties"]["place"]["enum"] == ["home", "away", None]
    assert schema["components"]["schemas"]["TrialDecision"]["properties"]["action"]["enum"] == ["no", "tip"]
    assert (hosts, complaints) == ({f"127.0.0.1:{server.port}"}, [])
