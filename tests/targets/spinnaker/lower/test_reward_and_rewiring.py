"""Rules that take a reward or rewire: which forms are recognised, and that they do what was written."""

import numpy as np
import pytest

import axonc
from axonc.compiler.diagnostics import DoesNotFit

PUNISHED = """
population dopamine[12] = modulator()
population scolding[4] = poisson(5 Hz)
connect praise -> dopamine : all(), weight = 0.5
connect scolding -> dopamine : random(p = 0.5), weight = -0.2
"""
MOVING = """
rule moving {
    every 50 ms { if weight < 40 pA and uniform() < 0.5 { source = int(uniform() * sources); weight = 60 pA } }
}
"""


def network(rule, synapses="fixed_in(10), weight = uniform(20 pA, 60 pA)", before=""):
    """The cells fire as each refractory period ends, so that every run sees the same spikes."""
    return axonc.loads(f"""
        dt = 1 ms
        population noise[24] = poisson(20 Hz)
        population praise[1] = poisson(5 Hz)
        population cells[12] = lif(i_offset = 20 nA, t_ref = 46 ms)
        {before}
        connect noise -> cells as feed : {synapses}, rule = {rule}
        record cells.spikes, feed.weight
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "sign", "tolerance"),
    [
        ("rewarded_stdp(), reward = praise", 1, 0.2),
        ("rewarded_stdp(tag_min = 0 pA), reward = dopamine", 1, 0.2),
        ("rewarded_stdp(tag_max = 0 pA, tag_min = -50 pA), reward = praise", -1, 0.2),
        # As written, a pair in one step does nothing. A core takes it for a potentiation.
        ("tagged_reward(tau_reward = 20 ms, rate = 0.02), reward = praise", 1, 0.5),
    ],
)
def test_a_reward_teaches_what_it_does_on_the_engine(rule, sign, tolerance):
    before = PUNISHED * rule.endswith("dopamine")
    written = network(rule, f"fixed_in(10), weight = {sign} * uniform(20 pA, 60 pA)", before)
    build = axonc.compile(written, "spinnaker")
    start = axonc.run(written, 1)["feed.weight"]
    expected, found = (axonc.run(subject, 2000)["feed.weight"] - start for subject in (written, build))
    assert build.summary["loadable"]
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
    assert axonc.validate(build, 150).exact


@pytest.mark.slow
def test_the_published_dopamine_rule_is_generated_for_its_tonic_term_and_learns(examples):
    text = (examples / "published/izhikevich.nn").read_text()
    rule = text[text.index("rule dopamine_stdp") : text.index("let excites")]
    rule = rule.replace("tag, 0, 4", "tag * 1 pA, 0 pA, 100 pA")
    for definition, is_loadable in ((rule, False), (rule.replace("0.002 + ", ""), True)):
        written = network("dopamine_stdp(), reward = praise", before=definition)
        build = axonc.compile(written, "spinnaker")
        start = axonc.run(written, 1)["feed.weight"]
        expected, found = (axonc.run(subject, 2000)["feed.weight"] - start for subject in (written, build))
        assert build.summary["loadable"] == is_loadable
        assert any("even without a reward" in change for change in build.changes) != is_loadable
        assert np.linalg.norm(found - expected) < 0.25 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "options",
    ["source = -1, rows = 4, columns = 6, sigma = 1.5", pytest.param("w_weak = 40 pA", marks=pytest.mark.slow)],
)
def test_the_emulator_rewires_as_the_model_does(options):
    written = network(f"rewiring(p_form = 0.3, p_weak = 0.2, p_strong = 0.02, {options})")
    build = axonc.compile(written, "spinnaker", options={"neurons_per_core": 5})
    expected, found = (axonc.run(subject, 300)["feed.source"] for subject in (written, build))
    assert build.summary["loadable"]
    assert 0 < np.mean(expected < 0) < 1 and np.array_equal(expected, found)
    assert axonc.validate(build, 100).exact


@pytest.mark.slow
def test_the_binary_rewires_at_the_rates_of_the_model():
    pytest.importorskip("unicorn")
    rule = "rewiring(period = 20 ms, source = -1, p_form = 0.08, p_strong = 0.02, rows = 4, columns = 6, sigma = 1.5)"
    written = network(rule, "fixed_in(40), weight = 30 pA")
    found = axonc.run(axonc.compile(written, "spinnaker"), 1000, trials=3, firmware=True)
    expected = axonc.run(written, 1000, trials=20)
    assert not np.array_equal(*found["feed.source"][:2])
    assert np.mean(found["feed.source"] >= 0) == pytest.approx(np.mean(expected["feed.source"] >= 0), rel=0.1)
    in_own_row = [
        (run["feed.source"] // 6 == run["feed.post"] // 6)[run["feed.source"] >= 0] for run in (found, expected)
    ]
    assert in_own_row[0].mean() == pytest.approx(in_own_row[1].mean(), abs=0.06)


@pytest.mark.slow
def test_a_synapse_that_moves_goes_and_is_soon_formed_again():
    written = network("moving()", before=MOVING)
    build = axonc.compile(written, "spinnaker")
    assert build.summary["loadable"] and any("does not move" in change for change in build.changes)
    expected, found = (axonc.run(subject, 1000)["feed.weight"] for subject in (written, build))
    assert found.min() > 39.9e-12 and found.mean() == pytest.approx(expected.mean(), rel=0.01)


@pytest.mark.slow
def test_a_population_that_rewards_and_rewires_itself_is_exact_on_the_firmware():
    pytest.importorskip("unicorn")
    text = """
        dt = 1 ms
        population cells[40] = lif(i_offset = uniform(300 pA, 500 pA))
        population others[40] = lif(i_offset = uniform(300 pA, 500 pA))
        population praise[40] = poisson(300 Hz)
        connect cells -> cells as learned : fixed_in(6), weight = 30 pA, delay = 3 ms,
            rule = rewarded_stdp(tau_reward = 5 ms), reward = praise
        connect others -> others as wired : fixed_in(6), weight = -30 pA, rule = rewiring(p_form = 0.1, p_strong = 0.05)
        record learned.weight, wired.weight
    """
    build = axonc.compile(axonc.loads(text), "spinnaker", options={"neurons_per_core": 16})
    recording = axonc.run(build, 300, firmware=True)
    assert (
        recording["learned.weight"].min() < 29e-12 < 31e-12 < recording["learned.weight"].max()
        and recording["wired.source"].min() < 0
    )


def rule_with(statement):
    return f"rule own {{ post state place: int = synapse.post\n every 10 ms {{ {statement} }} }}"


@pytest.mark.parametrize(
    ("before", "rule", "fault"),
    [
        (rule_with("source = (source + 1) % sources"), "own()", "one draw of a source"),
        (rule_with("source = int(uniform() * 4); weight = 9 pA"), "own()", "not drawn evenly from all"),
        (rule_with("source = int(uniform() * sources)"), "own()", "the same weight"),
        (rule_with("if uniform() < weight / nA { source = int(uniform() * sources) }"), "own()", "below a threshold"),
        (rule_with("if now.step < 9 { source = int(uniform() * sources) }"), "own()", "rewires by 'step'"),
        (
            rule_with("if source < 0 and uniform() < place / 20 { source = int(uniform() * sources); weight = 1 pA }"),
            "own()",
            "more than a distance",
        ),
        ("", "rewarded_stdp(w_min = -9 pA), reward = praise", "lets weights change sign"),
        ('population v[12] = leaky_sum(output = "value")', "rewarded_stdp(), reward = v", "'v' sends values"),
    ],
)
def test_other_forms_are_refused_with_the_fault(before, rule, fault):
    with pytest.raises(DoesNotFit) as refusal:
        axonc.compile(network(rule, before=before), "spinnaker")
    assert fault in " ".join(refusal.value.notes)
