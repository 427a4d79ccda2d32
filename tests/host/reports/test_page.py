"""In a real headless Chromium."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from bench.host.reports.markdown import literal

MARKUP = '</script><img src="planted.png" onerror="window.hit=1"><!-- {{ 7*7 }} `x` |'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser(missing):
    path = shutil.which("chromium") or missing("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, bench):
    """Opens the report of `new`, and checks that it asked for nothing else and raised nothing."""
    page, requests, errors = browser.new_page(), [], []
    address = (bench.folder / "new/report.html").as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*words):
        outcome = bench("report", "new", *words)
        assert "Traceback" not in outcome.text, outcome.text
        page.goto(address)
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ([address], [])


def test_the_page_tells_the_night_and_its_filters_work(bench, store, result, opened):
    speed = {"us": 9, "gb_s": 50, "ceiling": 100, "share": 0.5}
    results = [result(f"{n}-normal", "failed", "mine", kind="wrong-value") for n in range(200)]
    results += [
        result("timed", dtype="float32", speed=speed, error_share=0.25, observed={"NaN": "kept"}),
        result("refused", "skipped", message="needs a dense input"),
        result("stalled", "error", kind="start-up", message="the ranks did not start"),
    ]
    store(bench.folder / "new/a", results)
    store(bench.folder / "new/b", [result()], state="running")
    store(bench.folder / "old/a", [result("0-normal", provider="mine")])
    page = opened("--baseline", "old")

    sections = [section.get_attribute("id") for section in page.locator("section").all()]
    assert sections[:4] == ["grid", "changes", "failures", "infrastructure"]
    assert page.locator("#failures .cause").count() == 1
    for section, text in {
        "grid": "200 failed, 1 error, 1 skipped",
        "changes": "200 cases: all_reduce/mine: wrong-value",
        "failures": f"bench repro new/a --case {results[0].id} --out repro",
        "infrastructure": "b the run was cut short",
        "skips": "needs a dense input",
        "errors": "25%",
        "behaviour": "kept",
        "speed": "50 of 100 GB/s",
    }.items():
        assert text in page.text_content(f"#{section}")
    assert "start-up" not in page.text_content("#failures")

    assert page.locator("#rows tr").count() == 200
    page.click("#more")
    assert page.locator("#rows tr").count() == 204
    page.select_option("[name=status]", "passed")
    assert page.text_content("#count") == "2 of 204"
    page.select_option("[name=status]", "")
    page.fill("[name=text]", "DENSE torch")
    assert page.locator("#rows td:nth-child(3)").all_text_contents() == [results[-2].id]
    page.click("[data-target=a][data-dtype=float32]")
    assert page.locator("#rows td:nth-child(3)").all_text_contents() == [results[-3].id]


def test_markup_stays_text(bench, store, result, opened, check_junit):
    text = MARKUP + "\x1b[31m\ud800"
    results = [
        result("a", "error", kind="exception", message=text, rerun=text, error_share=float("inf")),
        result("b", "skipped", message=text),
        result("c", "xfailed", kind="hang", message=text, known=text, observed={text: text}),
    ]
    store(bench.folder / "new/a", results, hardware={"name": text}, problems=[text])
    page = opened()
    assert (page.locator("img").count(), page.evaluate("window.hit")) == (0, None)
    for section in ("grid", "failures", "infrastructure", "known", "skips", "behaviour", "rows"):
        assert MARKUP in page.text_content(f"#{section}")
    summary = MarkdownIt().enable("table").render((bench.folder / "new/summary.md").read_text())
    assert "<img" not in summary
    assert summary.count("<td>") == 4
    check_junit(bench.folder / "new")


@pytest.mark.rig
def test_a_hundred_thousand_results_open_within_two_seconds(bench, store, result, opened):
    results = [
        result(f"{n}x7168-normal", "passed" if n % 10 else "failed", f"p{n % 7}", error_share=0.5)
        for n in range(100_000)
    ]
    for each in results[::10]:
        each.message = f"rank 0: output of {each.id}: 1 of 8 elements are off; worst at index [7]"
    store(bench.folder / "new/a", results)
    page = opened()
    assert page.text_content("#count") == "100000 of 100000"
    milliseconds = page.evaluate(
        "new Promise(r => requestAnimationFrame(() => r(performance.now())))"
    )
    print(f"opened in {milliseconds:.0f} ms")
    assert milliseconds < 2000


@given(st.text("`*_<>[]()|#&!\\ \n\rab@:/"))
def test_any_text_is_one_code_span_in_markdown(text):
    (inline,) = MarkdownIt().parseInline(literal(text))
    assert [token.type for token in inline.children] == ["code_inline"]
