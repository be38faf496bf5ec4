"""The networks of examples/published/ in Brian2. published.py runs this script, and compares what it writes.

    python published_brian2.py NAME MODE GIVEN.npz RESULT.npz FOLDER

GIVEN has what axonc drew: initial voltages and random wiring. All else is written here again. In the mode `replay` it
also has the spikes of every source, and Brian2's NumPy target records each voltage in each step. In the mode
`standalone` Brian2 draws its own input, in a C++ program that is built in FOLDER. It runs once for each
line that this script reads. Units are mV, ms, nS, pF and pA.
"""

import json
import sys

import brian2 as b2
import numpy as np
from brian2 import Hz, ms


class Model:
    """Collects a network, and hides the differences between the two modes and between the two simulators' steps."""

    def __init__(self, given, replays):
        self.given = given
        self.replays = replays
        self.dt = float(given["dt"]) * b2.second
        self.network = b2.Network()
        self.groups = {}  # whose spikes are recorded
        self.plastic = {}  # the synapses whose final weights are recorded, each with its unit in SI
        b2.defaultclock.dt = self.dt

    def add(self, part):
        self.network.add(part)
        return part

    def cells(self, name, equations, threshold, reset=None, t_ref=0.0, method="exact", volt=1e-3):
        voltages = self.given[f"{name}.v"] / volt
        # Brian2 counts the step of the spike as refractory.
        refractory = t_ref * ms + self.dt if t_ref else False
        group = b2.NeuronGroup(
            len(voltages), equations, method, threshold=threshold, reset=reset, refractory=refractory
        )
        group.v = voltages
        self.groups[name] = (group, volt)
        return self.add(group)

    def link(self, source, target, on_pre, delay=0.0, wiring=None, when="before_thresholds", **more):
        """All to all, unless `wiring` names a projection of axonc's or has the arguments of `connect`."""
        # A pathway that runs before the threshold test sees the spikes of the step before.
        rest_of_delay = delay * ms - self.dt if delay else None
        synapses = b2.Synapses(source, target, on_pre=on_pre, delay=rest_of_delay, **more)
        synapses.pre.when = when
        if isinstance(wiring, str):
            synapses.connect(i=self.drawn(wiring, "pre"), j=self.drawn(wiring, "post"))
        else:
            synapses.connect(**wiring or {})
        return self.add(synapses)

    def drawn(self, projection, column):
        """Sorted by source, which makes Brian2's delivery quicker."""
        return self.given[f"{projection}.{column}"][np.argsort(self.given[f"{projection}.pre"], kind="stable")]

    def summed(self, source, target, model, order=-1, **wiring):
        synapses = b2.Synapses(source, target, model)
        synapses.connect(**wiring)
        for updater in synapses.summed_updaters.values():
            updater.order = order
        return self.add(synapses)

    def drive(self, group, state, weight, source, inputs, rate, part=slice(None)):
        """Each neuron gets `inputs` Poisson trains, or in a replay those of a part of axonc's population."""
        if self.replays:
            self.replay(group, state, weight, source, part)
        else:
            self.add(b2.PoissonInput(group, state, inputs, rate * Hz, weight))

    def replay(self, group, state, weight, source, part=slice(None)):
        counts = self.given[f"{source}.counts"][:, part]
        arriving = b2.TimedArray(np.pad(counts, ((1, 0), (0, 0))) * weight, self.dt)
        name = f"from_{source.replace('.', '_')}"
        group.namespace[name] = arriving
        group.run_regularly(f"{state} += {name}(t, i)", when="before_thresholds")

    def listed(self, source):
        steps, neurons = self.given[f"{source}.schedule"].T
        return self.add(b2.SpikeGeneratorGroup(neurons.max() + 1, neurons, steps * self.dt))


def diesmann(model):
    equations = """dv/dt = (-70 - v) / (10*ms) + current / (250*ms) : 1 (unless refractory)
                   dcurrent/dt = (rise - current) / (0.3257*ms) : 1
                   drise/dt = -rise / (0.3257*ms) : 1"""
    cells = model.cells("cells", equations, "v >= -55", "v = -70", t_ref=1)
    jump = 45.63 * np.e
    next_group = {"j": "k for k in range((i // 100 + 1) * 100, (i // 100 + 2) * 100) if i < N_pre - 100"}
    model.link(cells, cells, f"rise_post += {jump}", 1, next_group)
    model.link(model.listed("packets"), cells[:100], f"rise_post += {jump}", 1)
    model.drive(cells, "rise", jump, "excitation", 17600, 2)
    model.drive(cells, "rise", -jump, "inhibition", 2400, 12.54)


def cobahh(model):
    equations = """
        dv/dt = (10*(-60 - v) - ge*v + gi*(-80 - v) + 20000*m**3*h*(50 - v) + 6000*n**4*(-90 - v)) / (200*ms) : 1
        dm/dt = (1.28 / exprel((-50 - v) / 4) * (1 - m) - 1.4 / exprel((v + 23) / 5) * m) / ms : 1
        dh/dt = (0.128 * exp((-46 - v) / 18) * (1 - h) - 4 / (1 + exp((-23 - v) / 5)) * h) / ms : 1
        dn/dt = (0.16 / exprel((-48 - v) / 5) * (1 - n) - 0.5 * exp((-53 - v) / 40) * n) / ms : 1
        dge/dt = -ge / (5*ms) : 1
        dgi/dt = -gi / (10*ms) : 1"""
    cells = model.cells("cells", equations, "v > -20", t_ref=3, method="exponential_euler")
    cells.ge = model.given["cells.g_exc"] * 1e9
    cells.gi = model.given["cells.g_inh"] * 1e9
    model.link(cells, cells, "ge_post += 6", wiring="cells[0:3200]->cells:random")
    model.link(cells, cells, "gi_post += 67", wiring="cells[3200:4000]->cells:random")


def tsodyks(model):
    equations = """dv/dt = (background + current - v) / (30*ms) : 1 (unless refractory)
                   dcurrent/dt = -current / (3*ms) : 1
                   background : 1 (constant)"""
    groups = {}
    for name, t_ref in (("exc", 3), ("inh", 2)):
        groups[name] = model.cells(name, equations, "v >= 15", "v = 13.5", t_ref)
        groups[name].background = model.given[f"{name}.i_offset"] * 1e12
    # The paper's three states are solved from spike to spike, which is far quicker than stepping every synapse.
    states = "\n".join(f"{state} : 1" for state in ("w", "U", "tau_rec", "tau_facil", "y", "z", "u", "last"))
    for name in ("exc_exc", "inh_exc", "exc_inh", "inh_inh"):
        source, target = name.split("_")
        use = "u = U" if target == "exc" else "u = U + (1 - U) * u * exp(-gap / tau_facil)"
        on_pre = f"""gap = t / ms - last
                     active = exp(-gap / 3)
                     inactive = exp(-gap / tau_rec)
                     z = z * inactive + y * (inactive - active) * tau_rec / (tau_rec - 3)
                     {use}
                     released = u * (1 - y * active - z)
                     y = y * active + released
                     current_post += w * released
                     last = t / ms"""
        synapses = model.link(groups[source], groups[target], on_pre, wiring=name, model=states)
        synapses.w = model.drawn(name, "weight") * 1e12
        synapses.U = model.drawn(name, "U")
        synapses.tau_rec = model.drawn(name, "tau_rec") * 1e3
        synapses.tau_facil = model.drawn(name, "tau_facil") * 1e3


def vogels(model):
    # With one delay for all, a trace in each neuron does for those in its synapses, and spares their exponentials.
    equations = """dv/dt = (10*(-60 - v) - ge*v + gi*(-80 - v) + 200) / (200*ms) : 1 (unless refractory)
                   dge/dt = -ge / (5*ms) : 1
                   dgi/dt = -gi / (10*ms) : 1
                   dz/dt = -z / (20*ms) : 1"""
    cells = model.cells("cells", equations, "v >= -50", "v = -60; z += 1", 5, "rk4" if model.replays else "euler")
    model.link(cells, cells, "ge_post += 3", wiring="exc_all")
    model.link(cells, cells, "gi_post += 30", wiring="inh_inh")
    on_pre = "gi_post += w; w = clip(w + 0.3 * (z_post - 0.12), 0, 300)"
    on_post = f"w = clip(w + {0.3 * np.exp(0.1 / 20)} * z_pre, 0, 300)"  # the trace rose a step before the arrival
    synapses = model.link(cells, cells, on_pre, wiring="inh_exc", model="w : 1", on_post=on_post)
    model.plastic["inh_exc"] = (synapses, -1e-9)


def izhikevich(model):
    states = "\n".join(f"{state} : 1" for state in ("v", "u", "a", "d", "arrived", "z"))
    cells = model.cells("cells", states, "v >= 30", "v = -65; u += d; z = 1", volt=1)
    cells.u = -13
    cells.a = np.repeat([0.02, 0.1], [800, 200])
    cells.d = np.repeat([8, 2], [800, 200])
    noise = "13 * (rand() - 0.5)"
    if model.replays:
        cells.namespace["noise"] = b2.TimedArray(model.given["cells.noise.trace"], model.dt)
        noise = "noise(t, i)"
    half_step = "v += ((0.04 * v + 5) * v + 140 - u + drive) / 2"
    update = [f"drive = {noise} + arrived", half_step, half_step, "u += a * (0.2 * v - u); arrived = 0; z *= 0.95"]
    cells.run_regularly("\n".join(update), when="groups")

    rewards = model.add(
        b2.NeuronGroup(1, "due : 1\ndopamine : 1", threshold="due > 0", reset="due = 0; dopamine += 0.5")
    )
    rewards.run_regularly("dopamine *= 0.995", when="groups")
    critic = b2.NeuronGroup(
        1, "first : 1\nother : 1", threshold="t / ms - other < 0.5 and other - first > 0.5 and other - first < 20.5"
    )
    critic.first = critic.other = -1000
    model.add(critic)
    model.link(cells[:1], critic, "first_post = t / ms")
    model.link(cells[1:2], critic, "other_post = t / ms")
    model.link(critic, rewards, "due_post = 1", 2000)

    model.link(cells, cells, "arrived_post -= 1", wiring="inhibitory", when="before_groups")
    for name, weight in (("others", 1), ("chosen", 0)):
        synapses = model.link(
            cells,
            cells,
            "arrived_post += w; tag -= 0.15 * 0.95 * z_post",
            wiring=name,
            when="before_groups",
            model="w : 1\ntag : 1",
            on_post="tag += 0.1 / 0.95 * z_pre",
        )
        synapses.w = weight
        synapses.variables.add_reference("dopamine", rewards, index="0")
        synapses.run_regularly("w = clip(w + (0.002 + dopamine) * tag, 0, 4); tag *= 0.99", dt=10 * ms)
        model.plastic[name] = (synapses, 1)
    model.groups["rewards"] = (rewards, None)


def nmda_cells(model, v_reset, tau_gaba, current="0"):
    """The excitatory and the inhibitory neurons of Wang's and Compte's networks."""
    shared = f"""\nnmda : 1
                 dampa/dt = -ampa / (2*ms) : 1
                 dgaba/dt = -gaba / ({tau_gaba}*ms) : 1"""
    gates = """\ndx/dt = -x / (2*ms) : 1
               ds/dt = -s / (100*ms) + x * (1 - s) / (2*ms) : 1"""
    membrane = "dv/dt = (({} + gaba) * (-70 - v) - (ampa + nmda / (1 + exp(-0.062 * v) / 3.57)) * v + {}) / ({}*ms)"
    membrane += " : 1 (unless refractory)"
    return membrane.format(25, current, 500) + shared + gates, membrane.format(20, 0, 200) + shared, f"v = {v_reset}"


def wang(model):
    exc_equations, inh_equations, reset = nmda_cells(model, -55, 5)
    exc = model.cells("exc", exc_equations, "v >= -50", reset, 2, "euler")
    inh = model.cells("inh", inh_equations, "v >= -50", reset, 1, "euler")
    pool_of = np.digitize(np.arange(1600), [240, 480])
    weak = 1 - 0.15 * 0.7 / 0.85
    structure = np.array([[1.7, weak, 1], [weak, 1.7, 1], [weak, weak, 1]])  # [source pool, target pool]

    recurrent = model.link(exc, exc, "ampa_post += w", 0.5, model="w : 1 (constant)")
    recurrent.w = 0.05 * structure[pool_of][:, pool_of].ravel()
    model.link(exc, inh, "ampa_post += 0.04", 0.5)
    model.link(inh, exc, "gaba_post += 1.3", 0.5)
    model.link(inh, inh, "gaba_post += 1", 0.5)

    # The gates are summed once for each pool, and not once for each target. Their delay comes before them.
    model.link(exc, exc, "x_post += 1", 0.4, {"j": "i"})
    pools = model.add(b2.NeuronGroup(3, "total : 1"))
    model.summed(exc, pools, "total_post = s_pre : 1 (summed)", order=-2, i=np.arange(1600), j=pool_of)
    spread = model.summed(pools, exc, "w : 1 (constant)\nnmda_post = w * total_pre : 1 (summed)")
    spread.w = 0.165 * structure[:, pool_of].ravel()
    model.summed(pools, inh, "nmda_post = 0.13 * total_pre : 1 (summed)")

    model.drive(exc, "ampa", 2.1, "onto_exc", 1000, 2.4)
    model.drive(inh, "ampa", 1.62, "onto_inh", 1000, 2.4)
    stimulus = b2.NeuronGroup(
        480, "rate : Hz (constant)", threshold="t >= 500*ms and t < 2000*ms and rand() < rate * dt"
    )
    stimulus.rate = 40 * np.repeat([1.256, 0.744], 240) * Hz
    model.link(model.add(stimulus), exc, "ampa_post += 2.1", wiring={"j": "i"})


def compte(model):
    cue = "200 * int(t >= 250*ms and t < 500*ms) * cued"
    exc_equations, inh_equations, reset = nmda_cells(model, -60, 10, cue)
    exc = model.cells("exc", exc_equations + "\ncued : 1 (constant)", "v >= -50", reset + "; x += 1", 2, "euler")
    exc.cued = (np.arange(512) >= 230) & (np.arange(512) < 281)
    inh = model.cells("inh", inh_equations, "v >= -50", reset, 1, "euler")
    angle = np.arange(512) * 360 / 512
    apart = abs((angle[:, None] - angle + 180) % 360 - 180)
    share = np.sqrt(2 * np.pi) * 18 / 360
    far = (1 - 1.62 * share) / (1 - share)
    ring = model.summed(exc, exc, "w : 1 (constant)\nnmda_post = w * s_pre : 1 (summed)")
    ring.w = 4 * 0.381 * (far + (1.62 - far) * np.exp(-((apart / 18) ** 2) / 2)).ravel()
    pool = model.add(b2.NeuronGroup(1, "total : 1"))
    model.summed(exc, pool, "total_post = s_pre : 1 (summed)", order=-2)
    model.summed(pool, inh, "nmda_post = 4 * 0.292 * total_pre : 1 (summed)")
    model.link(inh, exc, "gaba_post += 4 * 1.336")
    model.link(inh, inh, "gaba_post += 4 * 1.024")
    model.drive(exc, "ampa", 3.1, "onto_exc", 1000, 1.8)
    model.drive(inh, "ampa", 2.38, "onto_inh", 1000, 1.8)


def delay_line():
    """Brian2 delays only spikes. This function stores a value, and returns the one stored 39 steps before."""
    line = np.zeros((39, 12))
    code = """double delayed(double value, int neuron, int step) {
                  static double line[39][12];
                  const double old = line[step % 39][neuron];
                  line[step % 39][neuron] = value;
                  return old;
              }"""

    @b2.implementation("cpp", code)
    @b2.check_units(value=1, neuron=1, step=1, result=1)
    def delayed(value, neuron, step):
        old = line[int(step) % 39].copy()
        line[int(step) % 39] = value
        return old

    return delayed


def clopath(model):
    equations = """dv/dt = (30 * (-70.6 - v + 2 * exp((v - knee) / 2)) - adapt + z) / (281*ms) : 1 (unless refractory)
                   dadapt/dt = (4 * (v + 70.6) - adapt) / (144*ms) : 1 (unless refractory)
                   dz/dt = -z / (40*ms) : 1
                   dknee/dt = (-50.4 - knee) / (50*ms) : 1
                   dslow/dt = (earlier - slow) / (10*ms) : 1
                   dfast/dt = (earlier - fast) / (7*ms) : 1
                   earlier : 1
                   slow_before : 1
                   peaked : 1"""
    reset = "v = 33; peaked = 1; knee = 30.4; adapt += 80.5; z = 400"
    cells = model.cells("cells", equations, "v >= 33", reset, 2, "euler")
    cells.knee = -50.4
    cells.namespace["delayed"] = delay_line()
    cells.run_regularly("earlier = delayed(v + 70.6, i, t_in_timesteps); slow_before = slow", when="start")
    end_of_spike = "ends = peaked * int(not_refractory); v += ends * (-49.6 - v); peaked -= ends"
    cells.run_regularly(end_of_spike, when="before_thresholds", order=1)
    model.link(model.listed("kicks"), cells, "v_post += 150", wiring={"j": "i"})
    on_pre = "v_post += w; w = clip(w - 14e-5 * clip(slow_before_post, 0, inf), 0, inf); x += 1"
    synapses = model.link(model.listed("inputs"), cells, on_pre, wiring={"j": "i"}, model="w : 1\nx : 1")
    synapses.w = 0.5
    potentiation = "w += 8e-5 * x * 0.1 / 15 * clip(v_post + 45.3, 0, inf) * clip(fast_post, 0, inf)"
    synapses.run_regularly(f"{potentiation}; x *= {np.exp(-0.1 / 15)}", when="after_resets")
    model.plastic["paired"] = (synapses, 1e-3)


def hahne(model):
    # The sum of the junctions' conductances is a constant, so only one sum is left for each step.
    equations = """
        dv/dt = (10*(-70 - v) + 4500*m**3*h*(74 - v) + (9*n**4 + 9000*p**2)*(-90 - v) + inward) / (40*ms) : 1
        inward = junction * (others - partners * v) + exc + inh : 1
        dm/dt = (40 * 13.5 / exprel((75.5 - v) / 13.5) * (1 - m) - 1.2262 * exp(-v / 42.248) * m) / ms : 1
        dh/dt = (0.0035 * exp(-v / 24.186) * (1 - h) - 0.017 * 5.2 / exprel(-(v + 51.25) / 5.2) * h) / ms : 1
        dn/dt = (0.014 * 2.3 / exprel(-(v + 44) / 2.3) * (1 - n) - 0.0043 * exp(-(v + 44) / 34) * n) / ms : 1
        dp/dt = (11.8 / exprel((95 - v) / 11.8) * (1 - p) - 0.025 * exp(-v / 22.222) * p) / ms : 1
        dexc/dt = (rise_exc - exc) / (0.2*ms) : 1
        dinh/dt = (rise_inh - inh) / (2*ms) : 1
        drise_exc/dt = -rise_exc / (0.2*ms) : 1
        drise_inh/dt = -rise_inh / (2*ms) : 1
        junction : 1 (shared)
        others : 1
        partners : 1 (constant)"""
    for name, junction in (("weak", 0.3), ("strong", 0.7)):
        cells = model.cells(f"{name}.cells", equations, "v >= 0", t_ref=2, method="exponential_euler")
        if model.replays:  # in axonc's first step, no voltage has arrived yet
            cells.run_regularly(f"junction = {junction}", when="end")
        else:
            cells.junction = junction
        cells.m = 0.02
        cells.h = 0.87
        pre, post = (model.drawn(f"{name}.junctions", end) for end in ("pre", "post"))
        cells.partners = np.bincount(post, minlength=len(cells))
        model.summed(cells, cells, "others_post = v_pre : 1 (summed)", i=pre, j=post)
        model.link(cells, cells, f"rise_inh_post -= {50 * np.e}", 1, f"{name}.inhibition")
        model.drive(cells, "rise_exc", 300 * np.e, f"{name}.drive", 100, 5)


def senk(model):
    equations = """dv/dt = (-65 - v) / (5*ms) + current / (250*ms) : 1
                   dcurrent/dt = -current / (0.5*ms) : 1"""
    groups = {name: model.cells(name, equations, "v >= -50", "v = -65") for name in ("exc", "inh")}
    for (target, cells), part in zip(groups.items(), (slice(2500), slice(2500, None)), strict=True):
        model.link(groups["exc"], cells, "current_post += 87.8", 3, f"exc_{target}")
        model.link(groups["inh"], cells, "current_post -= 439", 3, f"inh_{target}")
        model.drive(cells, "current", 87.8, "excitation", 10000, 9.6463, part)
        model.drive(cells, "current", -439, "inhibition", 10000, 1.5958, part)


MODELS = (diesmann, cobahh, tsodyks, vogels, izhikevich, wang, compte, clopath, hahne, senk)


def main(name, mode, given_file, result_file, folder):
    replays = mode == "replay"
    if replays:
        b2.prefs.codegen.target = "numpy"
    else:
        b2.set_device("cpp_standalone", build_on_run=False)
        b2.prefs.devices.cpp_standalone.extra_make_args_unix = ["-j2"]
    b2.BrianLogger.log_level_error()
    b2.seed(1)
    model = Model(dict(np.load(given_file)), replays)
    {build.__name__: build for build in MODELS}[name](model)
    spikes = {name: model.add(b2.SpikeMonitor(group)) for name, (group, _) in model.groups.items()}
    voltages = {}
    for name, (group, volt) in model.groups.items():
        if replays and volt:
            voltages[name] = (model.add(b2.StateMonitor(group, "v", True, when="end")), volt)
    model.network.run(int(model.given["steps"]) * model.dt, namespace={})

    result = {}
    if not replays:
        b2.device.build(directory=folder, run=False)
        for _ in sys.stdin:
            b2.device.run(with_output=False)
            print(json.dumps({"seconds": b2.device._last_run_time}), flush=True)  # CPU time, with one thread
    for name, monitor in spikes.items():
        steps = np.rint(monitor.t_[:] / float(model.dt)).astype(int)
        result[f"{name}.spikes"] = np.column_stack([np.zeros_like(steps), steps, monitor.i[:]])
    for name, (monitor, volt) in voltages.items():
        result[f"{name}.v"] = monitor.v[:].T[None] * volt
    for name, (synapses, unit) in model.plastic.items():
        weights = np.empty(len(synapses))
        weights[np.argsort(model.given[f"{name}.pre"], kind="stable")] = synapses.w[:] * unit
        result[f"{name}.weight"] = weights[None]
    np.savez(result_file, **result)


if __name__ == "__main__":
    main(*sys.argv[1:])
