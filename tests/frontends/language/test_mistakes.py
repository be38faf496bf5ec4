"""Each mistake gets a diagnostic that names its place and its cause, and says what to do."""

import numpy as np
import pytest

from axonc.compiler.diagnostics import InputError
from axonc.frontends.language import load, loads, parse_duration

CELLS = "population cells[10] = lif()\n"
WIRE = "connect cells -> cells : "


def refusal(text, **options):
    with pytest.raises(InputError) as caught:
        loads(text, **options)
    return caught.value


def neuron(body):
    return f"neuron m {{ param tau = 1 ms; state v = 0 mV, k: int = 0; {body} }}"


# A second line, and what its message must contain.
MISTAKES = [
    ("population b[1] = lif(tau_m = 20)", "'tau_m' needs a time", "found a pure number"),
    ("population b[1] = lif(v_thresh = -50 ms)", "needs a voltage", "found a time"),
    ("let x = 1 mV + 1 pA", "a voltage", "a current"),
    (WIRE + "all(), weight = 2 mV", "needs a current", "found a voltage"),
    (WIRE + "all()", "needs a weight"),
    ("population b[1] = lif(tau_m = 0 ms)", "'tau_m' must be above 0 s"),
    ("population b[1] = lif(c_m = -200 pF)", "'c_m' must be above 0 F", "-200 pF"),
    ("population b[1] = lif(t_ref = -1 ms)", "'t_ref' must be at least 0 s"),
    ("population b[3] = lif(tau_m = [1, 2, -3] * ms)", "tau_m[2] is -3 ms"),
    ("population b[99] = lif(tau_m = normal(1 ms, 9 ms))", "'tau_m' must be above 0 s"),
    ("population b[1] = loihi_lif(decay_u = 4097)", "at most 4096"),
    ("population b[1] = loihi_lif(bias = 0.5)", "whole number"),
    ("population b[1] = loihi_lif(v_min = 5, v_max = 4)", "v_min must not be above v_max"),
    ("population b[1] = discrete(reset = subtrakt)", "did you mean 'subtract'"),
    ("dt = 0 ms", "'dt' must be above 0 s"),
    (WIRE + "all(), weight = 1 pA, delay = -1 ms", "'delay' must be at least 0 s"),
    (WIRE + "all(), weight = 1 pA, delay = uniform(-2 ms, 9 ms)", "'delay' must be at least 0 s"),
    (WIRE + "pairs([0, 1], [1, 2]), weight = 1 pA, delay = [1, 0] * ms", "delay[1] is 0"),
    (WIRE + "random(p = 1.5), weight = 1 pA", "'p' must be at least 0 and at most 1"),
    ("population b[1] = poisson(rate = -1 Hz)", "'rate' must be at least 0"),
    ("population b[1] = lif(v = uniform(-50 mV, -60 mV))", "'low' is above 'high'"),
    ("population b[0] = lif()", "a size is a whole number, at least 1"),
    ("population b[-3] = lif()", "a size is a whole number, at least 1"),
    ("population b[2.5] = lif()", "a size is a whole number, at least 1"),
    ("record cells[10].v", "index 10", "'cells'", "10 neurons"),
    ("record cells[[1, 10]].v", "index 10", "'cells'", "10 neurons"),
    (WIRE + "pairs([0], [10]), weight = 1 pA", "index 10", "'cells'", "10 neurons"),
    ("population b[10] = spike_list([10], [1] * ms)", "index 10", "'b'", "10 neurons"),
    ("population b[1] = spike_list([0], [-1] * ms)", "'time' must be at least 0 s"),
    ("population b[12] = lif(); connect cells -> b : one_to_one(), weight = 1 pA", "has 10", "has 12"),
    (WIRE + "pairs([0, 1, 2, 3], [0, 1, 2, 3]), weight = [1, 2, 3] * pA", "3 values for 4 synapses"),
    (WIRE + "pairs([0, 1], [0, 1]), weight = [1] * pA", "1 values for 2 synapses"),
    ("population b[10] = lif(v = zeros(9) * mV)", "9 values for 10 neurons"),
    ("population b[784] = input(); connect b -> cells : matrix(ones(784, 10) * pA)", "(784, 10)", "(10, 784)", "w.T"),
    (WIRE + "fixed_in(20, replace = false), weight = 1 pA", "only 10 sources"),
    ("population b[1] = lif(tau_m = 1 / 0 * ms)", "division by zero"),
    ("population b[2] = lif(v = [1, 1] / [1, 0] * mV)", "finite", "v[1]"),
    (WIRE + "all(), weight = log(uniform(-2, -1)) * pA", "finite"),
    ("population b[1] = lif(tau_mem = 10 ms)", "did you mean 'tau_m'"),
    ("record cels.spikes", "did you mean 'cells'"),
    ("record cells.vv", "did you mean 'v'"),
    ("population b[1] = lfi()", "did you mean 'lif'"),
    (WIRE + "all(), wieght = 1 pA", "did you mean 'weight'"),
    (WIRE + "random(prob = 0.1), weight = 1 pA", "no argument 'prob'"),
    ("connect cells -> cells.direct : all(), weight = 1 pA", "no port 'direct'"),
    ("population b[1] = coin(0.5); connect cells -> b : all()", "is a source"),
    ("conect cells -> cells : all()", "did you mean 'connect'"),
    ("let x = 5 mv", "no unit 'mv'"),
    ("n = 5", "let n = "),
    ("weight = 1 pA", "end the line before it with a comma"),
    ("let w = load('w.npy')", "double quotes"),
    ("let x = 1.5 ^ 2", "**"),
    ("let x = 20000 um ** 2", "or the number too"),
    ("population b[10^4] = lif()", "not a power"),
    ("population b[1] = lif(tau_m = inf * ms)", "finite"),
    (neuron("on input { v += weight * 1 Mohm }"), "'weight' is a voltage", "port input: pA"),
    (WIRE + "all(), weight = 1 pA, delay = 0 steps", "loop: cells -> cells"),
    ("population b[2] = lif(tau_m = 1 ms\nrecord b", "never closed", ":2:22"),
    ("for k in range(2) {\nrecord cells\n", "never closed", ":2:19"),
    ("for k in range(2) { population b[1] = lif() }", "instances"),
    ("for k in range(10**15) { " + WIRE + "all(), weight = 1 pA }", "the limit is 2,000,000"),
    ("for a in range(10**5) { for b in range(10**5) { } }", "the limit is 2,000,000"),
    ("let x = 2 ** 2 ** 64", "64 bits"),
    ("let x = 3 ** 2 ** 40", "64 bits"),
    ("let x = 1 << 10**12", "64 bits"),
    ("let x = " + "9" * 5000, "64 bits"),
    ("let x = zeros(10**6, 10**6)", "memory"),
    ("let x = arange(10**6)[:, None] * arange(10**6)", "memory"),
    ("population b[10**6, 10**6] = lif()", "too many neurons"),
    ("let x = " + "(" * 5000 + "1" + ")" * 5000, "nested"),
    ("let x = " + "-" * 5000 + "1", "nested"),
    ("let f(x) = f(x); let y = f(1)", "without end"),
    ("module m() { instance a = m() }; instance a = m()", "levels of modules"),
    ('require len(cells) > 10, "too few cells"', "too few cells"),
    (neuron("dv/dt = -v / tau"), "unexpected '/'", "v' = ..."),
    ("let x = 1 pa", "did you mean 'pA'"),
    ("connect cells[7:] -> cells : all(), weight = ones(3)[synapse.pre] * pA", "index 7", "whole population"),
    (neuron("v' = -v"), "V/s", "found a voltage"),
    (neuron("v' = normal(0, 1) * mV / tau"), "cannot draw"),
    (neuron("k' = 1 / tau"), "integer"),
    (neuron("step { k = k / 2 }"), "found a float"),
    (neuron("step { tau = 2 ms }"), "'tau' is not a state"),
    (neuron("step { v = v * v }"), "needs a voltage"),
    (neuron("step { v = (v / mV >> 1) * mV }"), "type f64"),
    (neuron("on input { k += 1 }"), "multiple of 'weight'"),
    (neuron("on input { v = weight }"), "multiple of 'weight'"),
    (neuron("spike when v / mV"), "a condition"),
    (neuron("spike when k > 0 { if k > 1 { hold v for tau } }"), "cannot stand here"),
    (neuron("spike when k > 0 { hold v for 2 }"), "needs a time"),
    (neuron("method rk5"), "did you mean"),
]


@pytest.mark.parametrize(("line", "parts"), [pytest.param(row[0], row[1:], id=row[0][:60]) for row in MISTAKES])
def test_a_mistake_is_named(line, parts):
    error = refusal(CELLS + line)
    assert error.span.line == 2
    assert error.help
    assert all(part in str(error) for part in parts), str(error)


def test_the_caret_is_under_the_argument():
    assert str(refusal("population a[1] = lif(\n    c_m = 1 pF, tau_m = 20,\n)")).splitlines()[1:5] == [
        " --> <model>:2:17",
        "  |",
        "2 |     c_m = 1 pF, tau_m = 20,",
        "  |                 ^^^^^^^^^^",
    ]


@pytest.mark.parametrize(
    "text",
    [
        CELLS + CELLS,
        "population a[1] = discrete(); connect a -> a as f : all()\nconnect a -> a as f : all()",
        "param n = 1\nparam n = 2",
        "dt = 1 ms\ndt = 2 ms",
        "population a[1] = lif(v = 1 mV,\nv = 2 mV)",
    ],
)
def test_a_repeat_shows_both_places(text):
    error = refusal(text)
    assert (error.span.line, error.others[0][1].line) == (2, 1)


def test_a_loop_without_delay_shows_its_connections():
    error = refusal("""population a[1] = discrete(); population b[1] = discrete()
        connect a -> b : all(), delay = 0 steps
        connect b -> a : all(), delay = 0 steps""")
    assert error.message.endswith(("a -> b -> a", "b -> a -> b"))
    assert {error.span.line, error.others[0][1].line} == {2, 3}


def test_a_model_needs_a_population():
    assert "no population" in refusal("# nothing yet\n").message


def test_overrides_are_checked():
    text = "param n = 4 in [1, 9], tau = 1 ms\n" + CELLS
    assert refusal("param n = 4\n" + CELLS, params={"m": "5"}).help == "did you mean 'n'?"
    assert "at most 9" in refusal(text, params={"n": 10}).message
    assert "needs a time" in refusal(text, params={"tau": "5"}).message
    assert refusal(text, params={"n": "4 +"}).span.file == "--set n"


@pytest.mark.parametrize("text", ["2", "", "-1 s", "0.1 ms", "1e30 s", "2 mV", "soon"])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text, 1e-3)


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        ('"gone.npy"', ["no file", "gone.npy"]),
        ('"both.npz", "pri"', ["both.npz", "it has: pre, post"]),
        ('"both.npz"', ["several arrays", "pre, post"]),
        ('"objects.npy"', ["objects.npy", "never unpickled"]),
        ('"nan.npy"', ["nan.npy", "nan at index [1, 0]"]),
        ('"cut.npy"', ["cut.npy", "damaged"]),
    ],
)
def test_a_bad_array_file_is_named(tmp_path, call, parts):
    np.savez(tmp_path / "both.npz", pre=[1], post=[2])
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.save(tmp_path / "nan.npy", [[1, 2], [np.nan, np.inf]])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "nan.npy").read_bytes()[:-9])
    error = refusal(f"{CELLS}let w = load({call})", folder=tmp_path)
    assert error.span.line == 2
    assert all(part in str(error) for part in parts)


def test_an_import_cycle_is_shown(tmp_path):
    (tmp_path / "a.nn").write_text('import "b.nn"')
    (tmp_path / "b.nn").write_text('import "a.nn"')
    (tmp_path / "self.nn").write_text('import "self.nn"')
    for file, cycle in (("a.nn", "a.nn -> b.nn -> a.nn"), ("self.nn", "self.nn -> self.nn")):
        with pytest.raises(InputError, match=cycle):
            load(tmp_path / file)


def test_an_oversized_or_misencoded_file_is_refused(tmp_path):
    with (tmp_path / "huge.nn").open("wb") as file:
        file.truncate(1 << 30)
    (tmp_path / "wide.nn").write_text(CELLS, encoding="utf-16")
    for file, cause in (("huge.nn", "the limit is"), ("wide.nn", "UTF-16")):
        with pytest.raises(InputError, match=cause):
            load(tmp_path / file)
