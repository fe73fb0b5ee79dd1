"""The report in a browser."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend.capture import attempts

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH")

MARKUP = "</script></title><img src=x onerror='window.broken=1'><!-- $data &amp;"
OFFLINE = "gpu quic background-networking component-update sync"


def mixed(x, rng):
    root = np.sqrt(x)  # </script><img src=x onerror='window.broken=1'><!-- $data &amp;
    noisy = root + rng.random(64)
    print("halfway")
    return np.floor(noisy)


@pytest.fixture(scope="module")
def explanation():
    made = sw.explain(mixed, np.ones(64), np.random.default_rng(0))
    made.name = MARKUP
    return made


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = ["--headless", "--no-first-run", "--window-size=1300,900", *(f"--disable-{x}" for x in OFFLINE.split())]
    for flag in [*flags, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def show(browser, text):
    (path := Path("page.html").absolute()).write_text(text, encoding="utf-8")
    browser.get(path.as_uri())


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)", selector
    )


def click(browser, within, text):
    browser.find_element("xpath", f"//*[@id='{within}']//*[self::button or @data-place][contains(., '{text}')]").click()


def test_a_click_follows_a_line_down(browser, explanation):
    show(browser, explanation.html())
    marked = {kind: texts(browser, f"#source .line.{kind}") for kind in ("compiled", "fallback", "break")}
    assert (
        "np.sqrt" in marked["compiled"][0] and "rng.random" in marked["fallback"][0] and "print" in marked["break"][0]
    )
    assert texts(browser, ".frame text")[0].startswith("Kernel 1")

    click(browser, "source", "np.sqrt")
    assert texts(browser, ".node.lit") == ["sqrtf64[64]"]
    for stage in ("sw", "linalg", "vector", "llvm", "asm"):
        click(browser, "trail", stage)
        assert any("sqrt" in line for line in texts(browser, ".listing .lit")), stage
    browser.find_element("id", "only").click()
    assert texts(browser, ".listing .line") == texts(browser, ".listing .lit")
    browser.find_element("id", "only").click()

    click(browser, "view", "sw-to-linalg")
    browser.find_element("id", "changes").click()
    assert any("sw.sqrt" in line for line in texts(browser, ".removed"))
    assert any("math.sqrt" in line for line in texts(browser, ".added"))

    click(browser, "tabs", "Time")
    assert "sqrt" in texts(browser, "#kernel-times .lit")[0] and "sw-fuse" in texts(browser, "#pass-times td")
    assert "Fallback" in texts(browser, "#kernel-times td") and texts(browser, "#source .fallback.line > b")[
        0
    ].endswith("%")
    click(browser, "tabs", "Graph")
    click(browser, "source", "np.floor")
    assert texts(browser, ".node.lit") == ["floorf64[64]", "return"], "the page goes to the second graph"
    assert browser.get_log("browser") == []


def test_text_stays_text_and_nothing_is_fetched(browser, explanation):
    show(browser, explanation.html())
    assert browser.title == f"{MARKUP} · Stepwell" and texts(browser, "option")[0] == f"{MARKUP} · 1"
    assert texts(browser, "#source .compiled.line")[0].endswith(MARKUP.replace("</title>", ""))
    assert browser.execute_script("return [window.broken, document.images.length]") == [None, 0]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_a_function_that_failed_to_compile_shows_why(browser, monkeypatch):
    monkeypatch.setattr(attempts, "_interpret", lambda *_: {}["lost"])
    with pytest.warns(sw.StepwellWarning):
        show(browser, sw.explain(mixed, np.ones(64), np.random.default_rng(0)).html())
    assert "KeyError: 'lost'" in texts(browser, ".warning")[0] and "def mixed" in texts(browser, ".line")[0]
    assert texts(browser, "#trail") == ["Nothing was compiled."] and browser.get_log("browser") == []


def test_light_and_dark(browser, explanation):
    show(browser, explanation.html())
    backgrounds = []
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        backgrounds.append(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
    assert backgrounds == ["rgb(20, 23, 28)", "rgb(255, 255, 255)"]


def test_in_a_notebook_nothing_leaks(browser, explanation):
    cell = explanation._repr_html_()
    show(browser, f"<!doctype html><meta charset=utf-8><style>.line {{ display: none }}</style>{cell}{cell}")
    assert browser.execute_script("return [getComputedStyle(document.body).margin, typeof go]") == ["8px", "undefined"]
    browser.switch_to.frame(1)
    click(browser, "source", "np.sqrt")
    assert texts(browser, ".node.lit") == ["sqrtf64[64]"]
    browser.switch_to.default_content()
