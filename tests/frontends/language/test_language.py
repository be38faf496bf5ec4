"""What the language accepts, and what it means."""

import warnings

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import AxoncWarning
from axonc.compiler.ir.connectors import AllToAll, Pairs
from axonc.compiler.ir.verify import verify
from axonc.frontends.language import load, loads, parse_duration

pytestmark = pytest.mark.filterwarnings("error")
CELLS = "population cells[10] = lif()\n"


@pytest.fixture(params=["reference", "native"])
def run(request):
    def run(text, steps):
        network = loads(text)
        verify(network)
        return axonc.run(network, steps=steps, engine=request.param)

    return run


def value(expression, before=""):
    return loads(f"{before}\npopulation a[1] = discrete(bias = {expression})")["a"].values["bias"]


def synapses(text):
    return loads(CELLS + text).projections[0].synapses()


def one_warning(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        network = loads(text)
    assert [warning.category for warning in caught] == [AxoncWarning]
    return network, str(caught[0].message)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 / 20 ms / Hz", 50),
        ("-2 ** 2 + 7 // 2 * 2 % 4", -2),
        ("2 ** -1", 0.5),
        ("1 << 2 + 1 | 1", 9),
        ("(2 ms + 3 steps) / ms", 5),
        ("2 µs / us + 1 MΩ * 1 nA / mV", 3),
        ("5 if 1 < 2 and not false else 1 / 0", 5),
        ("sum([k * k for k in range(5) if k != 3])", 21),
        ("(reshape(arange(6), 2, 3).T @ [1, 10])[-1]", 52),
        ("max([1 mV, 3 mV, 2 mV]) / mV + min(4, 2, 3)", 5),
        ("sqrt(4 ms * 9 ms) / ms", 6),
        ("wrap(200, 8) + 0x10 + 1_000", 960),
    ],
)
def test_expressions(expression, expected):
    assert value(expression) == pytest.approx(expected)


def test_comparisons_chain_on_numbers_arrays_and_draws():
    assert (value("0 <= 3 < 4 != 5"), value("0 <= 4 < 4"), value("3 > 2 > 1")) == (1, 0, 1)
    assert value("sum(1 mV < arange(5) * mV <= 3 mV)") == 2
    drawn = loads("population a[4000] = discrete(bias = 0.25 < uniform(0, 1) < 0.75)")["a"].values["bias"]
    assert drawn.mean() == pytest.approx(0.5, abs=0.03)  # two draws would give 0.56


def test_bincount():
    assert (value("bincount([2, 0, 2])[2]"), value("len(bincount([1], 7))")) == (2, 7)


def test_a_users_name_wins_except_after_a_number():
    assert value("ms * state + 1 s / 1000 ms", "let ms = 3, s = 9, state = 2, record = 0") == pytest.approx(7)


def test_a_population_does_not_hide_the_source_of_its_name():
    assert loads("population input[2] = input(); population other[3] = input()")["other"].model.kind == "input"


def test_settings_have_defaults_and_any_order():
    plain = loads(CELLS)
    assert (plain.dt, plain.seed, plain.steps, [probe.name for probe in plain.probes]) == (
        1e-3,
        0,
        None,
        ["cells.spikes"],
    )
    late = loads(f"param h = 0.5 ms\nduration = 500 steps\n{CELLS}dt = h; seed = 4", params={"h": "0.1 ms"})
    assert (late.dt, late.seed, late.steps) == (1e-4, 4, 500)
    assert loads("seed = 4\n" + CELLS, seed=0).seed == 0
    assert [parse_duration(text, 1e-4) for text in ("2s", "0.6 ms", "50 steps")] == [20000, 6, 50]


def test_params_take_text_and_python_values():
    text = """param n = 1, tau = 1 ms, how = "zero"
        population a[n] = lif(tau_m = tau); population b[1] = discrete(reset = how)"""
    for params in (
        {"n": "2 * 3", "tau": "2 ms", "how": "none"},
        {"n": np.int8(6), "tau": 2 * axonc.units.ms, "how": "none"},
    ):
        network = loads(text, params=params)
        assert (network["a"].size, network["a"].values["tau_m"], network["b"].model.reset) == (6, 0.002, {})


@pytest.mark.parametrize(
    "index",
    ["-1", "1:50", "::-1", "1, 2", ":, 1:3", "..., -1", "[2, 0], :, [1, 1]", "[True, False, True]", "1, ::-2, 0"],
)
def test_indexing_is_numpys(index):
    network = loads(f"population a[3, 4, 5] = discrete(); connect a[{index}] -> a : all()")
    np.testing.assert_array_equal(
        network.projections[0].pre.array, eval(f"np.arange(60).reshape(3, 4, 5)[{index}]").ravel()
    )


@pytest.mark.parametrize(("index", "neurons"), [("-1", [9]), ("8:50", [8, 9]), ("::-1", list(range(9, -1, -1)))])
def test_slices_of_a_flat_population(index, neurons):
    assert synapses(f"connect cells[{index}] -> cells[0] : all(), weight = 1 pA").pre.tolist() == neurons


def test_an_empty_slice_warns():
    network, message = one_warning(CELLS + "connect cells[5:5] -> cells : fixed_in(3), weight = 1 pA")
    assert "no synapses" in message
    assert (
        len(axonc.run(network, steps=2, engine="reference")["cells.spikes"])
        == network.projections[0].connector.count()
        == 0
    )


def test_delays_off_the_grid_warn_once():
    wire = "connect cells -> cells : all(), weight = 1 pA, delay = "
    network, message = one_warning(f"dt = 0.1 ms\n{CELLS}{wire}0.6 ms\n{wire}0.26 ms\n{wire}0.24 ms")
    assert [projection.delay.value for projection in network.projections] == [6, 3, 2]
    assert message.count("rounded") == 2
    listed = "connect cells -> cells : pairs([0, 1, 2], [0, 1, 2]), weight = 1 pA, delay = [0.6, 0.26, 0.24] * ms"
    network, message = one_warning(f"dt = 0.1 ms\n{CELLS}{listed}")
    assert network.projections[0].synapses().delay.tolist() == [6, 3, 2]
    assert "2 delays rounded" in message


def test_short_delays_are_raised_and_never_become_same_step():
    wire = "connect cells[:9] -> cells[1:] as feed : one_to_one(), weight = 1 pA, delay = tile([0.1, 1, 2], 3) * ms"
    network, message = one_warning(CELLS + wire)
    assert "'feed': 3 delays raised to 1 ms" in message
    assert network.projections[0].synapses().delay.tolist() == [1, 1, 2] * 3


def test_a_matrix_is_post_by_pre_and_its_zeros_are_no_synapses():
    drawn = synapses("connect cells[:2] -> cells[2:4] : matrix([[0, 2], [0, 0]] * A), delay = [[1, 2], [3, 4]] * ms")
    assert [column.tolist() for column in drawn[:4]] == [[1], [2], [2.0], [2]]
    for weights, kind, count in (("zeros", Pairs, 0), ("ones", AllToAll, 100)):
        connector = loads(f"{CELLS}connect cells -> cells : matrix({weights}(10, 10) * pA)").projections[0].connector
        assert (type(connector), connector.count()) == (kind, count)
    assert len(synapses("connect cells -> cells : all(), weight = 0 pA").pre) == 100


def test_draws_have_their_distributions():
    drawn = synapses("""connect cells -> cells : fixed_in(2000), weight = normal(1 A, 2 A, low = 1 A),
        delay = uniform(1.5 ms, 4.5 ms)""")
    assert drawn.weight.min() >= 1
    assert drawn.weight.mean() == pytest.approx(1 + 2 * np.sqrt(2 / np.pi), rel=0.02)
    np.testing.assert_allclose(np.bincount(drawn.delay) / 20000, [0, 0, 1 / 3, 1 / 3, 1 / 3], atol=0.02)
    assert abs(np.corrcoef(drawn.weight, drawn.delay)[0, 1]) < 0.03


def test_a_weight_can_be_a_formula():
    drawn = synapses("connect cells[2:] -> cells : random(0.5), weight = exp(-abs(synapse.pre - synapse.post)) * A")
    np.testing.assert_allclose(drawn.weight, np.exp(-abs(drawn.pre - drawn.post)))


def test_nothing_depends_on_the_order_of_declaration():
    populations = ["population a[30] = lif(v = uniform(-60 mV, -49 mV))", "population b[30] = poisson(rate = 99 Hz)"]
    wires = [f"connect b -> a : random(0.3), weight = {w}" for w in ("90 pA", "uniform(0 pA, 90 pA)", "-20 pA")]
    first, second = (loads("\n".join([*populations[::way], *wires[::way], "record a.v"])) for way in (1, -1))
    assert [p.name for p in first.projections] == [p.name for p in second.projections][::-1]
    assert len({p.connector.key for p in first.projections}) == 3
    np.testing.assert_array_equal(*(axonc.run(net, steps=30, engine="reference")["a.v"] for net in (first, second)))


def test_loaded_arrays_loops_and_named_projections(tmp_path):
    np.savez(tmp_path / "edges.npz", pre=np.array([0, 200], np.uint8), post=[1, 399])
    np.savez(tmp_path / "in.npz", i=[7, 0], t=[2.0, 1.0])
    text = """
        let pre = load("edges.npz", "pre")
        population column[400, 256] = lif()
        for k in range(len(pre)) {
            connect column[pre[k]] -> column[load("edges.npz", "post")[k]] : random(p = 0.02), weight = 0.1 nA
        }
        population stimulus[8] = spike_list(index = load("in.npz", "i"), time = load("in.npz", "t") * ms)
        population camera[2, 34, 34] = input()
        connect stimulus -> column as feed : pairs(pre = [0, 0, 3], post = [5, 6, 5]),
            weight = [10, 20, -5] * pA, delay = 2 ms
    """
    network = loads(text, folder=tmp_path)
    verify(network)
    assert [p.name for p in network.projections[1:]] == ["column[51200:51456]->column[102144:102400]:random", "feed"]
    assert network["stimulus"].schedule.tolist() == [[0, 0], [1, 7]]


def test_modules_and_imports(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "w.csv").write_text("-2\n")
    (tmp_path / "parts" / "wta.nn").write_text("""
        module wta(n, bias = 0) {
            population cells[n] = discrete(bias = bias)
            connect cells -> cells : all(), weight = load("w.csv")[0]
        }""")
    (tmp_path / "main.nn").write_text("""
        import "parts/wta.nn"; import "parts/../parts/wta.nn"
        instance cell[2, 3] = wta(9, bias = 10 * index[0] + index[1])
        for row in cell {
            if true { connect row[0].cells -> row[-1].cells : one_to_one() }
            # a comment may come between
            else { require false }
        }
        record cell[1].cells.v""")
    network = load(tmp_path / "main.nn")
    assert network["cell[1,2].cells"].values["bias"] == 12
    assert len({population.model for population in network.populations}) == 1
    assert len(network.projections) == 8
    assert [probe.name for probe in network.probes] == [f"cell[1,{k}].cells.v" for k in range(3)]


def test_files_as_people_save_them(tmp_path):
    clean = "# été\ndt = 100 us\npopulation a[2] = lif(\n    t_ref = 2 ms,\n)\n\npopulation b[1] = lif()\n"
    path = tmp_path / "mes modèles" / "é 1.nn"
    path.parent.mkdir()
    path.write_bytes(("\ufeff" + clean.replace("\n", "\r\n").replace(" ", "\t").replace("us", "µs").rstrip()).encode())
    network = load(path)
    assert (network.dt, [population.span.line for population in network.populations]) == (loads(clean).dt, [3, 7])


def test_equal_time_constants(run):
    for tau in ("10 ms", "10.000000000001 ms"):
        v = run(
            f"""population a[1] = spike_list([0], [1] * ms)
            population b[1] = lif(tau_m = 10 ms, tau_exc = {tau}, c_m = 250 pF, v_rest = 0 mV, v_thresh = 9 mV)
            connect a -> b : all(), weight = 100 pA; record b.v""",
            30,
        )["b.v"].ravel()
        assert (v.argmax(), v.max()) == (11, pytest.approx(1.4715e-3, rel=1e-4))


def test_repeated_pairs_add_and_a_negative_conductance_inhibits(run):
    recording = run(
        """population a[1] = spike_list([0], [1] * ms); population b[2] = lif_cond()
        connect a -> b : pairs(pre = [0, 0], post = [1, 1]), weight = -5 nS; record b.g_inh""",
        2,
    )
    np.testing.assert_allclose(recording["b.g_inh"][0, 1], [0, 10e-9])


def test_a_spike_during_the_hold(run):
    recording = run(
        """population a[1] = spike_list([0], [1] * ms)
        population jump[1] = lif_delta(v = -30 mV); population current[1] = lif(v = -30 mV)
        connect a -> jump : all(), weight = 5 mV; connect a -> current : all(), weight = 100 pA
        record jump.v, current.v""",
        5,
    )
    np.testing.assert_allclose(recording["jump.v"].ravel(), -0.065)
    assert (recording["current.v"].ravel() > -0.0649).tolist() == [False, False, False, True, True]


def test_spike_lists():
    network = loads("population a[1] = spike_list([0, 0, 0, 0], [7, 3, 3, 900] * ms)")
    assert axonc.run(network, steps=10, engine="reference")["a.spikes"][:, 1].tolist() == [2, 2, 6]
    assert one_warning("population a[1] = spike_list([0], [0] * ms)")[0]["a"].schedule.tolist() == [[0, 0]]
    assert not len(loads("population a[1] = spike_list([], [])")["a"].schedule)


def test_adex_with_no_slope_has_a_hard_threshold(run):
    recording = run(
        """dt = 0.1 ms; population a[3] = adex(delta_t = [0, 0.001, 2] * mV, i_offset = 1 nA)
        record a, a.v""",
        1000,
    )
    assert np.isfinite(recording["a.v"]).all()
    assert recording["a.v"][0, :, 0].max() < -50.4e-3
    hard, sharp, _ = recording.counts["a"][0]
    assert hard == sharp > 2


@pytest.mark.parametrize(
    ("reset", "steps"), [("zero", [1, 3, 5, 7]), ("subtract", [1, 2, 3, 5, 6, 7]), ("none", list(range(1, 8)))]
)
def test_discrete_resets(reset, steps):
    network = loads(f"population a[1] = discrete(du = 0, dv = 1, bias = 0.75, reset = {reset})")
    assert axonc.run(network, steps=8, engine="reference")["a.spikes"][:, 1].tolist() == steps


def test_loihi_lif_follows_the_recurrence(run):
    recording = run(
        """population a[1] = coin(0.5); population b[1] = loihi_lif(
            decay_u = 333, decay_v = 77, threshold = 900000, bias = 9000, refractory = 3, v_min = -511)
        connect a -> b : all(), weight = 3000001; connect a -> b : all(), weight = 1500000, delay = 2 steps
        record a, b, b.u, b.v""",
        60,
    )
    fired = set(recording["a.spikes"][:, 1].tolist())

    def keep(x, decay):
        return int(np.sign(x)) * (abs(x) * (4096 - decay) // 4096)

    def wrap(x, bits):
        return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    u = v = hold = 0
    for step in range(60):
        u = wrap(keep(u, 333) + wrap(3000001 * (step - 1 in fired) + 1500000 * (step - 2 in fired), 22), 24)
        v = 0 if hold else min(max(keep(v, 77) + wrap(u + 9000, 24), -511), 2**23 - 1)
        v, hold = (0, 2) if v > 900000 else (v, max(hold - 1, 0))
        assert (recording["b.u"][0, step, 0], recording["b.v"][0, step, 0]) == (u, v)


def test_a_users_own_model_equals_the_standard_one(run):
    recording = run(
        """
        neuron leaky {
            param tau = 20 ms, v_thresh = 15 mV, t_ref = 2 ms
            state v = 0 mV
            v' = -v / tau
            on input { v += weight }
            spike when v >= v_thresh { v = 0 mV; hold v for t_ref }
        }
        population a[5] = coin(0.3); population own[5] = leaky()
        population standard[5] = lif_delta(v_rest = 0 mV, v_thresh = 15 mV)
        for b in [own, standard] { connect a -> b : one_to_one(), weight = 6 mV }""",
        100,
    )
    assert len(recording["own.spikes"]) > 10
    np.testing.assert_array_equal(recording["own.spikes"], recording["standard.spikes"])


def test_statements_run_in_order_and_formulas_follow_them(run):
    recording = run(
        """
        neuron counter {
            state a: int = 0, b: int = 0, c: int = 0
            let twice = 2 * a
            let plus_a(x) = x + a
            step { let old = a; a += 1; b = plus_a(twice + old) - a }
            step { if a % 3 == 0 { c = -b } else if a == 1 { c = 100 } }
        }
        population n[1] = counter(); record n.b, n.c""",
        4,
    )
    assert (recording["n.b"].ravel().tolist(), recording["n.c"].ravel().tolist()) == ([2, 5, 8, 11], [100, 100, -8, -8])


def test_graded_and_non_spiking_models(run):
    recording = run(
        """
        neuron ramp { state x = 0; step { x += 0.5 }; send x }
        neuron burst { spike count now.step }
        neuron total { state y = 0; port input; port gain; step { y = input * gain } }
        population a[2] = ramp(); population b[1] = burst(); population c[1] = total()
        connect a -> c : all(), weight = 3, delay = 0 steps; connect b -> c.gain : all(), delay = 0 steps
        record c.y""",
        3,
    )
    assert recording["c.y"].ravel().tolist() == [0, 6, 18]


def test_draws_in_a_neuron_are_fresh_in_every_step(run):
    recording = run(
        """
        neuron noise { state x = 0, y = 0, z = 0; let e = normal(0, 2); step { x = e; y = uniform(); z = e } }
        population a[100] = noise(); record a.x, a.y, a.z""",
        100,
    )
    x, y = recording["a.x"].ravel(), recording["a.y"].ravel()
    assert (x.std(), y.mean(), np.corrcoef(x, y)[0, 1]) == pytest.approx((2, 0.5, 0), abs=0.05)
    assert len(set(x)) > 9990
    np.testing.assert_array_equal(recording["a.x"], recording["a.z"])


@pytest.mark.parametrize(
    "formula",
    [
        "1 / (1 + (pre - post) ** 2)",
        "(pre - post) ** 2",
        "(pre - post) ** 2 // 16 + (pre * 100_000 + post) % 7",
        "1 * ((pre - post) ** 2 < 100)",
        "arange(70_000)[post - pre]",
        "arange(5)[(pre * pre) % 5]",
    ],
)
def test_a_formula_of_neuron_numbers_gives_what_numpy_gives(formula, tmp_path):
    network = loads(f"""
        population line[70_000] = discrete()
        let pre = synapse.pre, post = synapse.post
        connect line[::4096] -> line[:3] : all(), weight = {formula}
    """)
    axonc.save(network, tmp_path / "saved.nn")
    for version in (network, load(tmp_path / "saved.nn")):
        drawn = version.projections[0].synapses()
        names = {"pre": drawn.pre.astype(np.int64), "post": drawn.post.astype(np.int64), "arange": np.arange}
        np.testing.assert_array_equal(drawn.weight, eval(formula, names))


def test_a_gaussian_on_a_long_line_joins_only_neighbours():
    network = loads("""
        population line[70_000] = discrete()
        connect line -> line[:50] : random(exp(-(synapse.pre - synapse.post) ** 2 / 50))
    """)
    drawn = network.projections[0].synapses()
    assert 10 < abs(drawn.pre - drawn.post).max() < 40


def test_an_index_may_pass_the_end_where_a_condition_sets_it_aside():
    weight = "[5, 6][synapse.pre] * pA if synapse.pre < 2 else 1 pA"
    network = loads(CELLS + f"connect cells[:3] -> cells[0] : all(), weight = {weight}")
    assert network.projections[0].synapses().weight == pytest.approx([5e-12, 6e-12, 1e-12], rel=1e-9, abs=0)
