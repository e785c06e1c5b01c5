// A small DAG as named boxes, a level to a row, with a line from each parent down to each child.

import { amended } from "./address.js";
import { element, svg } from "./parts.js";

export const MOST_DRAWN = 60;
const [HEIGHT, ROW, GAP, LETTER, PADDING, LONGEST] = [26, 62, 12, 7.3, 20, 24];

const shortened = (name) => (name.length > LONGEST ? `${name.slice(0, 10)}…${name.slice(11 - LONGEST)}` : name);

export function diagram({ nodes, dependencies }, chosen, label) {
  const edges = dependencies.flatMap(({ parents, children }) => parents.flatMap((from) => children.map((to) => [from, to])));
  const boxes = placed(nodes, edges);
  const half = Math.max(0, ...boxes.map((box) => box.x + box.width / 2)) + 3;
  const height = Math.max(0, ...boxes.map((box) => box.y)) + HEIGHT + 6;
  const line = ([from, to]) => {
    const [a, b] = [boxes[from], boxes[to]];
    const [top, middle] = [a.y + HEIGHT, (a.y + HEIGHT + b.y) / 2];
    const kind = [from, to].includes(chosen?.index) ? "edge chosen" : "edge";
    return svg("path", { class: kind, d: `M${a.x} ${top}C${a.x} ${middle} ${b.x} ${middle} ${b.x} ${b.y}` });
  };
  const box = (node) => {
    const { x, y, width } = boxes[node.index];
    const attributes = { href: amended({ node: node.name }), class: node.state, "aria-current": node === chosen ? "true" : undefined };
    return svg("a", attributes,
      svg("title", {}, `${node.name}: ${label(node.state)}`),
      svg("rect", { x: x - width / 2, y, width, height: HEIGHT, rx: 6 }),
      svg("text", { x, y: y + 17 }, shortened(node.name)));
  };
  const size = { width: 2 * half, height, viewBox: `${-half} -3 ${2 * half} ${height}` };
  return element("div", "diagram", svg("svg", size, ...edges.map(line), ...nodes.map(box)));
}

// Each level is centred on 0, and ordered by where its nodes' parents are, so that few lines cross.
function placed(nodes, edges) {
  const boxes = nodes.map((node) => ({ x: 0, y: node.level * ROW, width: shortened(node.name).length * LETTER + PADDING }));
  const pull = ({ index }) => {
    const above = edges.filter(([, to]) => to === index).map(([from]) => boxes[from].x);
    return above.reduce((total, x) => total + x / above.length, 0);
  };
  for (const level of levelsOf(nodes)) {
    const row = level.map((node) => [pull(node), boxes[node.index]]).sort(([a], [b]) => a - b).map(([, box]) => box);
    let left = -(row.reduce((total, box) => total + box.width + GAP, 0) - GAP) / 2;
    for (const box of row) {
      box.x = left + box.width / 2;
      left += box.width + GAP;
    }
  }
  return boxes;
}

export function levelsOf(nodes) {
  const levels = [];
  for (const node of nodes) (levels[node.level] ??= []).push(node);
  return levels.filter(Boolean);
}
