// A DAG's failed nodes, its graph, and the node that the address selects.

import { address, amended } from "./address.js";
import { diagram, MOST_DRAWN } from "./diagram.js";
import { chips, pages, searchBox } from "./lists.js";
import { live } from "./live.js";
import { NodeMap } from "./node-map.js";
import { card, counted, element, facts, faint, figure, firstOf, having, link, moment, pill, show, table } from "./parts.js";

const STATES = ["failed", "futile", "held", "running", "idle", "waiting", "completed"];
const [CAUSES, EXAMPLES, NEIGHBOURS, PAGE] = [8, 8, 20, 60];

const label = (state) => (state === "futile" ? "cannot run" : state);

export function graphCards(signal) {
  const [failed, picture, selected, found] = [element("div"), element("div"), element("div"), element("div")];
  const map = new NodeMap(signal, (node) => (location.hash = amended({ node: node.name })), label);
  const failedCard = Object.assign(card("failed-nodes", "Failed nodes, by cause", "", failed), { hidden: true });
  const finder = having({ id: "nodes" }, element("div", "", searchBox(signal, "find", "Find nodes", "Find a node by name…", { nodes: "" }), found));
  let graph;
  const draw = () => {
    if (!graph) return;
    const chosen = graph.nodes.find((node) => node.name === address().node);
    const around = chosen && neighbours(graph, chosen);
    const [isSmall, listed] = [isDrawable(graph), matching(graph)];
    failedCard.hidden = !graph.causes.length;
    show(failed, failures(graph));
    show(picture, legend(graph), isSmall ? diagram(graph, chosen, label) : faint(MAP_HELP));
    map.show(isSmall ? [] : graph.nodes, chosen, around, listed);
    show(selected, chosen && selection(graph, chosen, around));
    show(found, listed && nodeList(listed));
  };
  addEventListener("hashchange", draw, { signal });
  const note = live(signal, "graph", { parameters: ["schedd", "job"], every: 3000 }, (answer) => {
    graph = answer;
    graph.nodes.forEach((node, index) => (node.index = index));
    draw();
    return reported(graph);
  });
  return [failedCard, card("graph", "Graph", "", note, picture, map.element, having({ id: "node" }, selected), finder)];
}

const MAP_HELP = "Each square is a node, and each block a level. They read like text, with parents before children. Click one, or find it below.";

const isDrawable = ({ nodes, dependencies }) =>
  nodes.length <= MOST_DRAWN && dependencies.reduce((edges, each) => edges + each.parents.length * each.children.length, 0) <= 5 * MOST_DRAWN;

function reported({ header, is_whole }) {
  return faint([
    `As its runner reported at ${moment(header.updated)}.`,
    !is_whole && "The schedd has only a part of it.",
    header.rescued_from && `It started from ${header.rescued_from}.`,
    header.aborted_by && `Node ${header.aborted_by} aborted it.`,
    header.rescue_file && `Submit it again to run what is left, from ${header.rescue_file}.`,
  ].filter(Boolean).join(" "));
}

const nodeLink = (node) =>
  having({ href: amended({ node: node.name }), title: label(node.state), "data-key": node.name, "data-leads-to": "node" },
    element("a", `node ${node.state}`, node.name));

const nodeLinks = (nodes) => element("div", "node-links", nodes.map(nodeLink));

const NO_FILTER = { find: "", "node-state": "", "node-cause": "", nodes: "" };

function failures({ nodes, causes }) {
  const groups = causes.map((cause) => ({ cause, nodes: [] }));
  for (const node of nodes) groups[node.cause]?.nodes.push(node);
  const all = ({ cause, nodes }) =>
    having({ href: amended({ ...NO_FILTER, "node-cause": cause }), "data-leads-to": "nodes" }, element("a", "", counted(nodes.length, "node")));
  const columns = [
    ["Nodes", all, "lead"],
    ["Cause", (group) => group.cause, "prose lead wide"],
    ["For example", (group) => nodeLinks(group.nodes.slice(0, EXAMPLES)), "prose lead"],
  ];
  return firstOf(groups, CAUSES, (some) => table(columns, some, "", (group) => group.cause));
}

function legend({ nodes }) {
  const counts = new Map(STATES.map((state) => [state, 0]));
  for (const { state } of nodes) counts.set(state, counts.get(state) + 1);
  const present = [...counts].filter(([, count]) => count);
  const choices = present.map(([state, count]) => [state, [element("span", "square"), label(state)], figure(count), state]);
  return chips("State of nodes", "node-state", [["", "All", figure(nodes.length)], ...choices], { "node-cause": "", nodes: "" });
}

// The nodes that the address asks for, if it asks for any.
function matching({ nodes, causes }) {
  const { find = "", "node-state": state, "node-cause": cause } = address();
  const word = find.trim().toLowerCase();
  const fits = (node) =>
    node.name.toLowerCase().includes(word) && (!state || node.state === state) && (!cause || causes[node.cause] === cause);
  return word || state || cause ? nodes.filter(fits) : null;
}

function nodeList(nodes) {
  const last = Math.max(1, Math.ceil(nodes.length / PAGE));
  const page = Math.min(Math.max(1, Math.floor(address().nodes) || 1), last);
  const cause = address()["node-cause"];
  return [
    having({ role: "status" }, faint(counted(nodes.length, "node"), cause && `: ${cause}`)),
    nodeLinks(nodes.slice((page - 1) * PAGE, page * PAGE)),
    pages({ page, pages: last }, "nodes"),
  ];
}

// Those that hold it up come first.
function neighbours({ nodes, dependencies }, { index }) {
  const across = (from, to) =>
    [...new Set(dependencies.filter((each) => each[from].includes(index)).flatMap((each) => each[to]))]
      .map((other) => nodes[other])
      .sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  return { parents: across("children", "parents"), children: across("parents", "children") };
}

function selection({ causes }, node, { parents, children }) {
  const { schedd } = address();
  const job = (cluster) => [link(node.is_subdag ? "batch" : "job", { schedd, job: `${cluster}.0` }, `${cluster}.0`), " "];
  const related = (nodes) => nodes.length > 0 && firstOf(nodes, NEIGHBOURS, nodeLinks);
  return element("div", "selection",
    element("p", "summary", element("strong", "", node.name), " ", pill(node.state, label(node.state)), " ", causes[node.cause]),
    facts([
      [node.is_subdag ? "Sub-DAG" : "Jobs", node.clusters?.map(job)],
      ["Retries", node.retry],
      [counted(parents.length, "parent"), related(parents)],
      [counted(children.length, "child", "children"), related(children)],
    ]));
}
