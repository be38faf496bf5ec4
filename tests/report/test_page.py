"""The report answers a user's questions, in a real browser and from a file."""

import json
import re
import shlex
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import axonc
from axonc import nn
from support.cli import axonc as command

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimised_c")]

TESTS = Path(__file__).parents[1]
SCREENS = ["desktop", "phone"]

# With no slowing of the clock, the cores of `busy` miss their steps and those of `idle` do not.
OVERLOADED = """dt = 0.1 ms
duration = 30 ms
population drive[256] = poisson(200 Hz)
population busy[640] = lif()
population idle[640] = lif(i_offset = 1 nA)
connect drive -> busy : all(), weight = 10 pA
"""

# The lowest contrast of any text with what is behind it, as WCAG defines it.
LOWEST_CONTRAST = r"""() => {
    const luminance = (colour) => {
        const parts = colour.match(/[\d.]+/g).slice(0, 3).map((part) => part / 255);
        const [r, g, b] = parts.map((c) => (c <= 0.03928 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    };
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour.endsWith(", 0)") ? behind(element.parentElement) : colour;
    };
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeType == 3 && node.data.trim());
    return Math.min(...[...document.querySelectorAll("header *, main *")].filter(hasText).map((element) => {
        const both = [getComputedStyle(element).color, behind(element)].map((colour) => luminance(colour) + 0.05);
        return Math.max(...both) / Math.min(...both);
    }));
}"""

# How many of a canvas's pixels have a colour of the style sheet.
PIXELS = """(canvas, name) => {
    const hex = getComputedStyle(canvas).getPropertyValue(name).trim();
    const wanted = [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) count += wanted.every((value, k) => data[at + k] == value);
    return count;
}"""


def validated(folder, *arguments):
    """The build's folder, its page, and what the terminal shows."""
    result = command("validate", *arguments, "-o", folder / "build", "--html", folder / "report.html")
    assert result.status in (0, 1), result.err
    return folder / "build", folder / "report.html", result.out


def assert_says_all(page, printed):
    """Every word, figure, row and sentence that the terminal shows is on the page, in the same order within a line."""

    def plain(text):
        return re.sub(r"[\s:,\N{EN DASH}-]|\.(?!\d)", "", text.lower())

    on_page = plain(page.locator("main").text_content())
    on_page_too = [line for line in printed.splitlines() if not re.match(r"Saved | *\.\.\. and", line)]
    assert len(on_page_too) > 5
    for line in on_page_too:
        # The page has a change's line of the model before the count of those like it, which a terminal may wrap.
        for part in re.split(r"\((?=and\b)|(?<=\bit)\)$", line):
            assert plain(part) in on_page, line


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")
    return page.locator("#chosen h2")


def picture(canvas):
    return canvas.evaluate("(own) => new Promise((done) => requestAnimationFrame(() => done(own.toDataURL())))")


@pytest.fixture(scope="module")
def overloaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overloaded")
    (folder / "busy.nn").write_text(OVERLOADED)
    return validated(folder, folder / "busy.nn", "-t", "spinnaker", "-O", "slowdown=1", "-O", "neurons_per_core=64")


@pytest.mark.parametrize(
    ("target", "table", "code", "link"),
    [
        ("loihi", "Synapse formats", None, "link east of tile (0, 0)"),
        ("spinnaker", "Routing table", "pyNN", "link NE of chip (3, 3)"),
        ("upmem", "taps", "mram_read", "the bus between the host and rank 0"),
        ("brainscales", "Synapses", "lola", "top bus 2"),
    ],
)
def test_each_target(target, table, code, link, show, examples, tmp_path):
    build, file, printed = validated(tmp_path, examples / "balanced.nn", "-t", target, "--steps", 300, "--metrics")
    page = show(file)
    assert_says_all(page, printed)
    assert_says_all(page, command("inspect", build).out.partition("\n")[2].partition("Emitted:")[0])
    expect(page.locator("#headline")).to_have_class("good")
    expect(page.locator("#changes li")).to_have_count(len(axonc.Build(build).changes))
    assert not re.search(r"joules|seconds|_", page.locator("#cost").inner_text())
    if code:
        expect(page.locator("#files pre")).to_contain_text(code)

    page.locator("#graph .node", has_text="cells").click()
    expect(page.locator("#chosen .line .k").first).to_have_text("population")
    page.locator("#cores tbody button").first.click()
    name = page.locator("#chosen h2").inner_text()
    page.locator("#chosen summary", has_text=re.compile(table, re.IGNORECASE)).first.click()
    expect(page.locator("#chosen details[open] th").first).to_be_visible()
    assert command("inspect", build, "--core", name).out.startswith(name)
    if target == "upmem":
        resources = page.locator("#chosen .gauge.resource").all_inner_texts()
        assert resources[0].startswith("WRAM") and resources[-1].startswith("MRAM")
    if target != "brainscales":  # whose circuits take no time
        expect(page.locator("#chosen .gauge.time").first).to_contain_text(re.compile(r"step[\d.]+ .s"))

    expect(find(page, link)).to_have_text(link)
    expect(find(page, name)).to_have_text(name)


def test_a_trained_network_shows_its_accuracy_its_layers_and_its_nodes(show, examples, tmp_path):
    with np.load(examples / "digits_input.npz") as inputs:
        np.save(tmp_path / "input.npy", inputs[inputs.files[0]][:20])
    np.save(tmp_path / "labels.npy", np.loadtxt(examples / "digits_labels.csv", int)[:20])
    fed = ["--input", f"input={tmp_path / 'input.npy'}", "--labels", tmp_path / "labels.npy"]
    _, file, printed = validated(tmp_path, examples / "digits.nir", "-t", "loihi", "--tolerance", 0.0001, *fed)
    assert all(word in printed for word in ("Accuracy: ", "own error", "likely cause"))
    page = show(file)
    assert_says_all(page, printed)

    declarations = []
    for node in page.locator("#graph .node").all():
        node.click()
        declarations.append(page.locator("#chosen .line").first.inner_text())
    assert len(set(declarations)) == len(declarations) > 2


def test_an_analog_chip_that_fails_is_not_green_and_a_generator_is_not_the_host(show, tmp_path):
    _, file, printed = validated(tmp_path, TESTS / "data/faults/near_threshold.nn", "-t", "brainscales")
    page = show(file)
    assert_says_all(page, printed)
    analog = page.locator("[data-title='Faithful on analog chips']")
    expect(analog).to_contain_text("NOT faithful")
    expect(analog.locator(".badge")).to_have_class("badge bad")
    expect(find(page, "x")).to_have_text("x")
    expect(page.locator("#chosen")).to_contain_text("come from an on-chip generator")


@pytest.mark.parametrize("screen", SCREENS)
def test_every_core_that_misses_its_step_can_be_found(overloaded, screen, show):
    build, file, printed = overloaded
    cores = axonc.Build(build).last_validation["modelled"]["core_load"]
    peaks = {f"core ({core['x']}, {core['y']}, {core['p']})": core["peak"] for core in cores}
    late = {name for name, peak in peaks.items() if peak > 1}
    assert 3 < len(late) < len(cores)
    page = show(file, screen)
    assert_says_all(page, printed)
    expect(page.locator("#legend")).to_contain_text(f"{len(late)} too slow")
    assert page.locator("#floor").evaluate(PIXELS, "--far-over")

    names = page.locator("#cores tbody button")
    assert [peaks[name] for name in names.all_inner_texts()] == sorted(peaks.values(), reverse=True)
    page.locator("#cores th button", has_text="busiest").click()
    assert [peaks[name] for name in names.all_inner_texts()] == sorted(peaks.values())
    page.get_by_role("button", name=f"List the {len(late)} cores").click()
    assert set(names.all_inner_texts()) == late

    name = min(late)
    expect(find(page, ",".join(re.findall(r"\d+", name)))).to_have_text(name)
    expect(page.locator("#chosen h2")).to_be_in_viewport()
    expect(page.locator("#chosen .fault")).to_contain_text("would miss")
    expect(page.locator("#chosen .gauge").first).to_contain_text(f"{peaks[name]:.1%}")


def test_the_hint_under_each_cut_table_has_a_command_that_shows_it_all(overloaded, show):
    build, file, _ = overloaded
    page = show(file)
    page.locator("#cores tbody button").first.click()
    hints = page.locator("#chosen details .hint", has_text="first 48 rows")
    assert hints.count() == hints.locator("code").count() >= 2
    _, *arguments = shlex.split(hints.locator("code").first.text_content().replace("BUILD", str(build)))
    assert len(re.findall(r"drive\[\d+\] +busy\[\d+\]", command(*arguments).out)) == 256 * 64


def test_the_machine_moves_by_keyboard_and_by_finger(overloaded, show):
    _, file, _ = overloaded
    page = show(file)
    floor = page.locator("#floor")
    fitted = picture(floor)
    floor.click(position={"x": 2, "y": 2})
    seen = set()
    for key in ("0", "ArrowLeft", "ArrowUp", "+", "+"):
        floor.press(key)
        seen.add(picture(floor))
    assert len(seen - {fitted}) == 5
    name = page.locator("#cores tbody button").first.inner_text()
    for _ in range(4):
        floor.press("ArrowLeft")
        floor.press("+")
    find(page, name)  # which is then out of view, and so is brought to the middle
    page.keyboard.press("Escape")
    floor.press("Enter")
    expect(page.locator("#chosen h2")).to_have_text(name)

    page = show(file, "phone")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(page.locator(chart).bounding_box()["width"] > 300 for chart in ("#raster", "#rates", "#floor"))
    floor = page.locator("#floor")
    floor.scroll_into_view_if_needed()
    touch = page.context.new_cdp_session(page)
    y = floor.bounding_box()["y"] + 200
    for kind, gap in (("touchStart", 20), ("touchMove", 50), ("touchMove", 90), ("touchEnd", 0)):
        fingers = [{"x": 195 - gap, "y": y}, {"x": 195 + gap, "y": y}] if gap else []
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    expect(floor).to_have_class(re.compile("zoomed"))
    page.get_by_role("button", name="Fit").tap()
    expect(floor).not_to_have_class(re.compile("zoomed"))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_can_be_read(overloaded, scheme, show):
    _, file, _ = overloaded
    page = show(file, color_scheme=scheme)
    page.locator("#cores tbody button").first.click()
    expect(page.locator("#files .c1").first).to_be_attached()
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


@pytest.mark.parametrize("screen", SCREENS)
def test_the_raster_opens_where_the_runs_part(screen, show, examples, tmp_path):
    build = axonc.compile(axonc.load(examples / "balanced.nn"), "loihi")
    report = axonc.validate(build, 300)
    axonc.write_report(build, tmp_path / "report.html")
    written, lowered = ({*map(tuple, run["cells.spikes"].tolist())} for run in (report.written, report.reference))
    _, step, neuron = min(written ^ lowered)

    page = show(tmp_path / "report.html", screen)
    page.locator("#summary").get_by_role("button", name=str(step), exact=True).click()
    raster = page.locator("#raster")
    expect(raster).to_be_in_viewport()
    expect(page.locator("#spike")).to_contain_text(f"neuron {neuron} in step {step} has")
    assert all(raster.evaluate(PIXELS, colour) for colour in ("--written", "--on-chip", "--shared"))
    page.get_by_role("button", name="Next difference").click()
    expect(page.locator("#spike")).not_to_contain_text(f"in step {step} has")

    for _ in range(2):
        caption = page.locator("#excerpt").inner_text()
        low, high, start, stop = map(
            int, re.search(r"(\d+) to (\d+) of 200, in steps (\d+) to (\d+)", caption).groups()
        )
        inside = [{s for s in run if start <= s[1] <= stop and low <= s[2] <= high} for run in (written, lowered)]
        assert f"Here {2 * len(inside[0] & inside[1]) / sum(map(len, inside)):.1%} of" in caption
        assert f"whole run, {report.populations[-1].coincidence:.1%} are" in caption
        page.get_by_role("button", name="All steps").click()
    assert (start, stop) == (0, 299)


def test_a_build_that_is_not_exact_shows_its_first_difference(show, examples, tmp_path):
    build = axonc.compile(axonc.load(examples / "balanced.nn"), "loihi", tmp_path / "build")
    profiles = build.path / "target/chip0/profiles.bin"
    first, *rest = profiles.read_bytes()
    profiles.write_bytes(bytes([first ^ 8, *rest]))
    report = axonc.validate(build, 200)
    assert report.difference
    axonc.write_report(build, tmp_path / "report.html")
    page = show(tmp_path / "report.html")
    expect(page.locator("[data-title=Exact] .fault")).to_contain_text(report.mismatch)
    expect(page.locator("#spike")).to_contain_text(
        f"neuron {report.difference.neuron} in step {report.difference.step}"
    )
    expect(page.locator("#spike")).to_contain_text("in the emulator")


def test_a_validation_of_the_first_release_is_shown(show, tmp_path):
    with tarfile.open(TESTS / "releases/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, [own for own in archive if "static-spinnaker/" in own.name], filter="data")
    build = tmp_path / "builds/static-spinnaker"
    assert command("inspect", build, "--html", tmp_path / "report.html").status == 0
    page = show(tmp_path / "report.html")
    rate = json.loads((build / "validation.json").read_text())["populations"][-1]["lowered_rate"]
    expect(page.locator("[data-title=Faithful]")).to_contain_text(f"{rate:.4g} Hz")
    expect(page.locator("[data-title=Feasible] .badge")).to_have_text("unknown")
    assert page.locator("#raster").evaluate(PIXELS, "--shared")


@pytest.mark.parametrize("target", ["loihi", "spinnaker", "upmem", "brainscales"])
def test_names_stay_text(target, show, tmp_path):
    name = """</script><img src=x onerror=alert(1)>"'&amp;{{ x }}*/"""
    net = axonc.Builder()
    cells = net.population(name, 4, nn.lif())  # <img src=x onerror=alert(2)>
    net.connect(net.population("<b>", 4, nn.poisson(50 * nn.Hz)), cells, nn.all(), weight=300 * nn.pA)
    build = axonc.compile(replace(net.build(), steps=100), target)
    axonc.validate(build)
    axonc.write_report(build, tmp_path / "report.html")
    page = show(tmp_path / "report.html")
    expect(find(page, name)).to_have_text(name)
    expect(page.locator("#chosen .line").first).to_contain_text("# <img src=x")
    for part in ("#summary", "#cores", "#spikes"):
        expect(page.locator(part)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.parametrize(
    ("model", "params", "target", "neurons"),
    [("microcircuit.nn", {"scale": 1}, "spinnaker", 77_169), ("montyll.nn", {"columns": 2560}, "upmem", 44e6)],
)
def test_a_large_machine_gives_a_small_page(model, params, target, neurons, show, examples, tmp_path):
    build = axonc.compile(axonc.load(examples / model, params), target, map_only=target == "spinnaker")
    axonc.write_report(build, tmp_path / "report.html")
    assert build.network.neuron_count >= neurons and (tmp_path / "report.html").stat().st_size < 10e6
    page = show(tmp_path / "report.html")
    expect(page.locator("#cores")).to_contain_text(f"{build.cores:,} of {build.cores:,}")
    page.locator("#cores th button").first.dblclick()
    last = page.locator("#cores tbody button").first.inner_text()
    expect(find(page, last)).to_have_text(last)
    expect(page.locator("#chosen .gauge.time").first).to_be_visible()
