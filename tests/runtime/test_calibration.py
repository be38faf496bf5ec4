"""What the calibration run measures."""

import axonc
from axonc.runtime.calibration import observe
from axonc.runtime.stimulus import Stimulus


def test_peaks_of_spikes_in_one_step(tmp_path):
    path = tmp_path / "volley.nn"
    path.write_text(
        """
        neuron repeater {
            state n: int = 0
            port input: int
            step { n = input }
            spike count n
        }
        population x[4] = spike_list([0, 1, 2, 2, 3], [2 ms, 5 ms, 5 ms, 5 ms, 7 ms])
        population echo[2] = repeater()
        population quiet[3] = lif()
        connect x -> echo : all(), weight = 2
        """
    )
    activity = observe(axonc.load(path), Stimulus(100))
    assert {name: seen.peak_spikes for name, seen in activity.items()} == {"x": 3, "echo": 12, "quiet": 0}
    assert activity["echo"].peak_count == 6


def test_a_short_model_is_expected_to_fire_as_it_does_within_its_duration():
    network = axonc.loads("duration = 10 ms; dt = 1 ms; population s[1] = spike_list(0, [2, 4, 6] * ms)")
    seen = observe(network, Stimulus(1000, 1))["s"]
    assert (seen.rates.tolist(), seen.expected_rates.tolist()) == ([0.003], [0.3])
