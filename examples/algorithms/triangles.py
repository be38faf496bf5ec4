"""Counts the triangles of a clustered random graph, in all and at each vertex, and compares them with networkx."""

import common
import networkx

from axonc import algorithms


def example(target, seed, drawing, comparison):
    graph = networkx.powerlaw_cluster_graph(80, 3, 0.6, seed=seed)

    solution = algorithms.triangles(graph, target=target).solve()

    counted = solution.answer.at
    expected = networkx.triangles(graph)
    sizes = [10 + 6 * counted[node] for node in graph]
    networkx.draw(graph, networkx.spring_layout(graph, seed=seed), drawing, node_size=sizes, edge_color="silver")
    drawing.set(title="a vertex is as large as its triangles")
    comparison.axline((0, 0), slope=1, color="silver")
    comparison.plot([expected[node] for node in graph], [counted[node] for node in graph], ".")
    comparison.set(xlabel="triangles at a vertex, by networkx", ylabel="spikes of its neuron")
    met = counted == expected
    verdict = "equal to networkx" if met else "not equal to networkx"
    headline = f"Triangles: {solution.answer.total} among {graph.size()} edges, in {solution.steps} steps, {verdict}"
    return common.Outcome(headline, solution, met)


if __name__ == "__main__":
    common.run(example)
