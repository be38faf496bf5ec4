"""Plastic rows."""

import math

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import DoesNotFit, InputError

BOTH = ["spinnaker", pytest.param("spinnaker2", marks=pytest.mark.slow)]
SOFT = """
rule soft {
    param top = 200 pA, rate = 0.02
    trace a on pre, tau = 10 ms
    trace b on post, tau = 30 ms
    on post { weight += rate * (top - weight) * a }
    on pre { weight -= rate * weight * b }
}
"""
NOISY = """
population s[60] = poisson(rate = 40 Hz)
population n[10] = lif(i_offset = 150 pA)
connect s -> n : fixed_in(3), weight = -20 pA, delay = 40 ms
"""
PAIR = """
population s[1] = spike_list(index = [0, 0], time = [{pre}, 300] * ms)
population kick[1] = spike_list(index = [0], time = [{post} - 2] * ms)
population n[1] = lif(tau_exc = 1 ms, t_ref = 20 ms)
connect kick -> n : all(), weight = 10 nA
connect s -> n as feed : all(), weight = 500 pA, delay = {delay} ms, rule = stdp(a_plus = 100 pA, a_minus = 120 pA)
record feed.weight, n.spikes
"""


def compiled(text, target="spinnaker", **options):
    return axonc.compile(axonc.loads(text), target, options=options)


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize(
    "connection",
    [
        "s -> n as feed : fixed_in(70), weight = uniform(10 pA, 40 pA), delay = (1 + arange(700) % 9) * ms,"
        "rule = stdp()",
        "s[5:] -> n[::2] as feed : random(p = 0.5), weight = 80 pA, rule = soft()",
        "s[:1] -> n as feed : fixed_in(61), weight = 20 pA, rule = pair_stdp()",
        "s -> n as feed : all(), weight = uniform(-2 pA, 20 pA),"
        "rule = stdp(w_min = -50 pA, w_max = 50 pA, a_minus = 3 pA)\n"
        "connect n -> n as back : all(), weight = -10 pA, rule = stdp(tau_minus = 40 ms)",
    ],
    ids=["repeats and delays", "multiplicative", "long rows", "signs and two rules"],
)
def test_plastic_networks_are_exact(connection, target):
    build = compiled(f"{SOFT}{NOISY}connect {connection}\nrecord feed.weight, n.spikes", target, neurons_per_core=5)
    report = axonc.validate(build, 500)
    assert report.exact, report.mismatch
    if "delay" in connection and not report.faithful:  # in so short a run, much is still pending
        assert "still pending" in report.likely_causes["n"][0]
    else:
        assert report.faithful, report.faults
    assert np.array_equal(report.emulated["feed.weight"], report.reference["feed.weight"])
    assert not np.array_equal(report.emulated["feed.weight"], axonc.run(build, 1)["feed.weight"])


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("post", [20, 49, 50, 51, 52, 70])
def test_with_a_delay_of_one_step_the_window_is_the_written_one(post, target):
    network = axonc.loads(PAIR.format(pre=50, post=post, delay=1))
    written, emulated = (axonc.run(subject, 310) for subject in (network, axonc.compile(network, target)))
    assert emulated["n.spikes"][:, 1].tolist() == written["n.spikes"][:, 1].tolist() == [post - 1]
    assert emulated["feed.weight"] == pytest.approx(written["feed.weight"], abs=0.6e-12)
    assert abs(written["feed.weight"] - 500e-12) > 20e-12


@pytest.mark.parametrize("target", BOTH)
@pytest.mark.parametrize("post", [12, 14, 15, 30])
def test_a_rule_sees_a_spike_when_it_arrives(post, target):
    network = axonc.loads(PAIR.format(pre=10, post=post, delay=5))
    written, emulated = (axonc.run(subject, 310) for subject in (network, axonc.compile(network, target)))
    assert emulated["feed.weight"] == pytest.approx(written["feed.weight"], abs=0.6e-12)
    assert (written["feed.weight"] > 500e-12) == (post >= 15)


def test_the_dendritic_delay_is_applied_and_stated():
    build = compiled(PAIR.format(pre=10, post=12, delay=5), backprop_delay=True)
    assert any("dendritic" in change and "by up to 10 steps" in change for change in build.changes)
    gain = axonc.run(build, 310)["feed.weight"].item() - 500e-12
    assert gain == pytest.approx(100e-12 * math.exp(-7 / 20), rel=0.01)


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        ("triplet_stdp(shrink = 0.01)", "by a term in "),
        ("supervised_stdp(), reward = s[0]", "listens to a reward"),
        ("rate_stabilising()", "beside the weight"),
        ("delay_stdp()", "keeps 'delay'"),
        ("endless()", "no lower bound"),
    ],
)
def test_other_rules_are_refused_with_the_term_at_fault(rule, fault):
    endless = "rule endless { trace x on pre, tau = 5 ms; on post { weight += 1 pA * x } }"
    with pytest.raises(DoesNotFit) as refusal:
        compiled(f"{endless}{NOISY}connect s -> n as feed : all(), weight = 20 pA, rule = {rule}")
    assert fault in str(refusal.value) and refusal.value.span.line == 5


@pytest.mark.slow
def test_plastic_rows_take_more_cores_and_cycles():
    text = """
        population s[1000] = poisson(rate = 10 Hz)
        population n[256] = lif()
        connect s -> n : random(p = 0.8), weight = 4 pA{}
    """
    static, plastic = text.format(""), text.format(", rule = stdp()")
    assert compiled(static).cores < compiled(plastic).cores
    assert compiled(plastic).manifest["figures"]["slowdown"] == 1
    forced = compiled(plastic, neurons_per_core=256, assumed_rate=0)
    assert axonc.run(forced, 10).cost.figures["slowdown"] > 1.2


def test_cores_shrink_so_that_a_dendritic_delay_needs_no_extension():
    text = "population n[128] = lif_delta()\nconnect n -> n : one_to_one(), weight = 1 mV, delay = 64 ms, rule = stdp()"
    build = compiled(text, backprop_delay=True)
    assert (build.cores, build.manifest["figures"]["delay_cores"]) == (2, 0)


@pytest.mark.parametrize("target", BOTH)
def test_damage_to_a_plastic_row_or_a_rule_is_caught(target):
    text = f"{NOISY}connect s -> n as feed : all(), weight = 20 pA, rule = stdp()"
    for name, old, new in (("rules.json", b'"a_plus": ', b'"a_plus": 1'), ("cores/*.rows.bin", None, None)):
        build = compiled(text, target)
        [path] = (build.path / "target").glob(name)
        content = bytearray(path.read_bytes())
        if old:
            content = content.replace(old, new)
        else:
            content[np.flatnonzero(np.frombuffer(content, np.uint8))[40]] ^= 4
        path.write_bytes(content)
        assert not axonc.validate(build, 200).exact


@pytest.mark.parametrize("target", BOTH)
def test_a_closed_loop(target):
    build = compiled(f"{NOISY}connect s -> n as feed : all(), weight = 20 pA, rule = stdp()", target)
    with axonc.Loop(build) as loop:
        loop.run(300)
        learned = loop.read("feed.weight")
        loop.learn(False)
        loop.clear()
        loop.set("s", rate=60 * axonc.units.Hz)
        assert loop.run(300).counts["n"].any() and np.array_equal(loop.read("feed.weight"), learned)
        loop.learn(True)
        loop.set("feed", a_minus=0 * axonc.units.pA)
        loop.run(300)
        assert (loop.read("feed.weight") > learned).all()
        with pytest.raises(InputError, match="fixed in this build"):
            loop.set("feed", tau_plus=5 * axonc.units.ms)
        frozen = loop.freeze()
    assert axonc.validate(axonc.compile(frozen, target), 50).exact


@pytest.mark.slow
@pytest.mark.parametrize("target", BOTH)
def test_two_compartments(target, examples):
    report = axonc.validate(axonc.compile(axonc.load(examples / "learning/two_compartments.nn"), target))
    assert report, report.faults


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("deliver 2 * weight", "delivers something other than its weight"),
        ("on pre { weight = 5 }", "changes the weight, in 'on pre', by a term in weight"),
    ],
)
def test_a_rule_that_rows_would_not_follow_is_refused_on_an_integer_port(statement, fault):
    text = f"""
        rule own {{
            trace x on pre, tau = 5 ms
            on post {{ weight = clip(weight + x, 0, 200) }}
            {statement}
        }}
        population s[4] = poisson(rate = 50 Hz)
        population n[4] = loihi_lif()
        connect s -> n : all(), weight = 100, rule = own()
    """
    with pytest.raises(DoesNotFit) as refusal:
        compiled(text)
    assert fault in str(refusal.value)
