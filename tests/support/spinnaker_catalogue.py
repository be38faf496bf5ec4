"""A small network for each of sPyNNaker's neurons and rules, written in the user's own terms."""

DEFINITIONS = """
neuron three_ports {
    state v = -65 mV, fast = 0 pA, slow = 0 pA, outward = 0 pA
    v' = (-65 mV - v) / 20 ms + (fast + slow - outward) / 250 pF
    fast' = -fast / 2 ms; slow' = -slow / 30 ms; outward' = -outward / 8 ms
    on ampa { fast += weight }
    on nmda { slow += weight }
    on gaba { outward += weight }
    spike when v >= -50 mV { v = -65 mV; hold v for 2 ms }
}
neuron quadratic {
    state v = -65 mV, u = -13 mV/ms, ge = 0 / ms, gs = 0 / ms, gi = 0 / ms
    v' = 0.04 / (mV * ms) * v * v + 5 / ms * v + 140 mV/ms - u + (ge + gs) * (0 mV - v) + gi * (-80 mV - v)
    u' = 0.02 / ms * (0.2 / ms * v - u)
    ge' = -ge / 5 ms; gi' = -gi / 6 ms; gs' = -gs / 40 ms
    on input.exc { ge += weight }
    on input.inh { gi -= weight }
    on slow { gs += weight }
    spike when v >= 30 mV { v = -65 mV; u += 8 mV/ms }
}
neuron tiring {
    state v = -65 mV, w = 0 pA
    v' = (-65 mV - v) / 20 ms - w / 250 pF; w' = -w / 80 ms
    on input { v += weight }
    spike when v >= -50 mV { v = -65 mV; w += 30 pA; hold v for 2 ms }
}
"""


def fed(model, *connections, dt=1):
    """Each connection is a port and its settings. The first is called `feed`."""
    lines = [f"dt = {dt} ms", "population noise[60] = poisson(rate = 40 Hz)", f"population cells[20] = {model}"]
    for number, (port, settings) in enumerate(connections):
        lines.append(f"connect noise -> cells{port} as feed{number or ''} : random(p = 0.5), {settings}")
    return DEFINITIONS + "\n".join([*lines, "record cells.spikes, cells.v\n"])


def learning(rule, weight="uniform(20 pA, 150 pA)", model="lif()", *others):
    return fed(model, ("", f"weight = {weight}, delay = uniform(1 ms, 3 ms), rule = {rule}"), *others)


DRIVEN = "lif(i_offset = 500 pA)"
CONDUCTANCES = ("", "weight = normal(0.03 / ms, 0.03 / ms)")
# By the binary that should run its `cells`.
CATALOGUE = {
    "IF_curr_alpha": fed("lif_alpha()", ("", "weight = normal(70 pA, 20 pA)"), dt=0.1),
    "IF_curr_exp_dual": fed(
        "three_ports()", (".ampa", "weight = 80 pA"), (".nmda", "weight = 8 pA"), (".gaba", "weight = 15 pA")
    ),
    "IF_curr_exp_ca2_adaptive": fed("lif_adaptive()", ("", "weight = normal(100 pA, 150 pA)"), dt=0.1),
    "IF_curr_delta_ca2_adaptive": fed("tiring()", ("", "weight = normal(1 mV, 1 mV)")),
    "IZK_cond_exp": fed("quadratic()", CONDUCTANCES, dt=0.1),
    "IZK_cond_exp_dual": fed("quadratic()", CONDUCTANCES, (".slow", "weight = 0.002 / ms"), dt=0.1),
    "IF_curr_exp_stdp_mad_nearest_pair_additive": learning('nearest_stdp(potentiates = "first")'),
    "IF_curr_exp_stdp_mad_pair_additive": learning("nearest_stdp()"),
    "IF_curr_exp_stdp_mad_pfister_triplet_additive": learning("triplet_stdp(a_plus = 0.5 pA)"),
    "IF_curr_exp_stdp_mad_vogels_2011_additive": learning("vogels(w_max = -300 pA)", "-20 pA", DRIVEN),
    "IF_curr_exp_stdp_mad_pair_multiplicative": learning("multiplicative_stdp()", "-20 pA", DRIVEN),
    "IF_curr_exp_ca2_adaptive_stdp_mad_pair_additive": learning(
        "stdp()", "-20 pA", "lif_adaptive(i_offset = 400 pA)", ("", "weight = 30 pA, delay = 7 ms, rule = stdp()")
    ),
}

# By the stem of its binaries: a model that fires, a weight that suits it, and any further ports that need input.
NEURONS = {
    "IF_curr_exp": ("lif(i_offset = 400 pA)", "60 pA"),
    "IF_curr_delta": ("lif_delta(i_offset = 400 pA)", "0.5 mV"),
    "IF_curr_alpha": ("lif_alpha(i_offset = 400 pA)", "20 pA"),
    "IF_curr_exp_dual": ("three_ports()", "300 pA"),
    "IF_curr_exp_ca2_adaptive": ("lif_adaptive(i_offset = 500 pA)", "60 pA"),
    "IF_curr_delta_ca2_adaptive": ("tiring()", "3 mV"),
    "IF_cond_exp": ("lif_cond(i_offset = 400 pA)", "1 nS"),
    "IZK_curr_exp": ("izhikevich(i_offset = 10 mV/ms)", "1 mV"),
    "IZK_cond_exp": ("quadratic()", "0.05 / ms"),
    "IZK_cond_exp_dual": ("quadratic()", "0.05 / ms"),
}
_REWIRES = """
    every 5 ms {
        if source < 0 { if uniform() < 0.3 { source = int(uniform() * sources); weight = w_max / 2 + w_min / 2 } }
        else if uniform() < CHANCE { source = -1; weight = 0 * weight }
    }
"""
_BY_WEIGHT = "(0.2 if abs(weight) < abs(w_max + w_min) / 2 else 0.05)"
_BOUNDS = "param w_min = 2 * min(initial.low, 0 * initial.low), w_max = 2 * max(initial.high, 0 * initial.high)"
RULE_DEFINITIONS = f"""
rule first_multiplicative {{
    {_BOUNDS}
    trace x, tau = 20 ms; trace y on post, tau = 20 ms
    on pre {{ weight -= 0.02 * (weight - w_min) * y; x = 1 }}
    on post {{ weight += 0.02 * (w_max - weight) * x; y = 1; x = 0 }}
}}
rule rewarded_vogels {{
    {_BOUNDS}
    trace x on pre, tau = 20 ms; trace y on post, tau = 20 ms; trace d on reward, tau = 50 ms
    trace tag, tau = 200 ms, impulse = w_max
    on pre {{ tag += (w_max + w_min) / 50 * (y - 0.5) }}
    on post {{ tag += (w_max + w_min) / 50 * x }}
    every 2 ms {{ weight = clip(weight + 0.01 * d * tag, w_min, w_max) }}
}}
rule rewired_pairs {{
    {_BOUNDS}
    trace x on pre, tau = 20 ms; trace y on post, tau = 20 ms
    on pre {{ weight = clip(weight - (w_max - w_min) / 50 * y, w_min, w_max) }}
    on post {{ weight = clip(weight + (w_max - w_min) / 50 * x, w_min, w_max) }}
    {_REWIRES.replace("CHANCE", _BY_WEIGHT)}
}}
rule rewired_rewarded {{
    {_BOUNDS}
    trace x on pre, tau = 20 ms; trace y on post, tau = 20 ms; trace d on reward, tau = 50 ms
    trace tag, tau = 200 ms, impulse = w_max
    on pre {{ tag -= (w_max - w_min) / 50 * y }}
    on post {{ tag += (w_max - w_min) / 50 * x }}
    every 1 ms {{ weight = clip(weight + 0.01 * d * tag, w_min, w_max) }}
    {_REWIRES.replace("CHANCE", "0.1")}
}}
"""
_STRUCTURAL = "_structural_random_distance_weight"
_MODULATED = "_stdp_izhikevich_neuromodulation"
# By the ending of their binaries. `W` stands for a weight, with its sign.
RULES = {
    "_stdp_mad_pair_additive": "stdp()",
    "_stdp_mad_pair_multiplicative": "multiplicative_stdp()",
    "_stdp_mad_nearest_pair_additive": 'nearest_stdp(potentiates = "first")',
    "_stdp_mad_nearest_pair_multiplicative": "first_multiplicative()",
    "_stdp_mad_pfister_triplet_additive": "triplet_stdp(a_plus = abs(W) / 100)",
    "_stdp_mad_vogels_2011_additive": "vogels(w_max = 4 * W, eta = W / 200)",
    f"{_MODULATED}_pair_additive": "rewarded_stdp(tag_min = 0 * W, tau_reward = 20 ms), reward = dopamine",
    f"{_MODULATED}_pair_multiplicative": 'rewarded_stdp(dependence = "multiplicative"), reward = dopamine',
    f"{_MODULATED}_vogels_2011_additive": "rewarded_vogels(), reward = dopamine",
    _STRUCTURAL: "rewiring(p_form = 0.5, p_weak = 0.2, p_strong = 0.05, w_weak = W, rows = 4, columns = 6, sigma = 3)",
    f"_stdp_mad_pair_additive{_STRUCTURAL}": "rewired_pairs()",
    f"{_MODULATED}_pair_additive{_STRUCTURAL}": "rewired_rewarded(), reward = dopamine",
}


def side_by_side(pairings):
    """A network with a population for each (stem, ending, sign). Its rule is on weights of that sign."""
    lines = ["dt = 1 ms", "population noise[24] = poisson(60 Hz)", "population dopamine[1] = poisson(40 Hz)"]
    for number, (stem, ending, sign) in enumerate(pairings):
        model, weight = NEURONS[stem]
        cells = f"cells{number}"
        port = ".ampa" if model == "three_ports()" else ""
        lines += [
            f"population {cells}[6] = {model}",
            f"connect noise -> {cells}{port} : random(p = 0.5), weight = {weight}",
        ]
        if "dual" in stem:
            lines.append(
                f"connect noise -> {cells}{'.nmda' if port else '.slow'} : fixed_in(3), weight = {weight} / 20"
            )
        signed = f"({sign} * {weight} / 2)"
        synapses = f"fixed_in(8), weight = uniform(0.5, 1.5) * {signed}, delay = {1 + number % 3} ms"
        lines.append(
            f"connect noise -> {cells}{port} as feed{number} : {synapses}, rule = {RULES[ending].replace('W', signed)}"
        )
        lines.append(f"record {cells}.spikes, {cells}.v; record feed{number}.weight every 40 ms")
    return DEFINITIONS + RULE_DEFINITIONS + "\n".join(lines)
