// A large DAG on a canvas: a square for each node and a block for each level, which wrap like words.

import { levelsOf } from "./diagram.js";
import { element } from "./parts.js";

const [AREA, LEAST, MOST, MARGIN] = [420, 5, 22, 3];
const MOST_LINES = 200;

export class NodeMap {
  // `choose` is called with a node that was clicked. `label` gives a state in words.
  constructor(signal, choose, label) {
    this.canvas = Object.assign(element("canvas"), { role: "img", ariaLabel: "The DAG's nodes by level, coloured by state" });
    this.tip = Object.assign(element("div", "tip"), { hidden: true });
    this.element = Object.assign(element("div", "node-map", this.canvas, this.tip), { hidden: true });
    this.nodes = [];
    this.canvas.onclick = (event) => this.at(event) && choose(this.at(event));
    this.canvas.onpointerleave = () => (this.tip.hidden = true);
    this.canvas.onpointermove = (event) => {
      const node = this.at(event);
      this.tip.hidden = !node;
      if (!node) return;
      this.tip.textContent = `${node.name}: ${label(node.state)}`;
      const [x, width] = [event.offsetX, this.element.clientWidth];
      const side = x < width / 2 ? { left: `${x + 12}px`, right: "" } : { left: "", right: `${width - x + 12}px` };
      Object.assign(this.tip.style, side, { top: `${event.offsetY + 12}px` });
    };
    addEventListener("resize", () => this.draw(), { signal });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw(), { signal });
  }

  // Lines lead from `chosen` to the nodes `around` it. Those that are not `listed` fade.
  show(nodes, chosen, around, listed) {
    Object.assign(this, { nodes, chosen, around, listed: listed && new Set(listed) });
    this.element.hidden = !nodes.length;
    this.draw();
  }

  at({ offsetX: x, offsetY: y }) {
    const within = (from, to) => to - from >= 0 && to - from < this.pitch;
    return this.nodes.find(({ index }) => within(this.places[index][0], x) && within(this.places[index][1], y));
  }

  draw() {
    if (!this.nodes.length) return;
    const width = this.element.clientWidth;
    const { pitch, places, height } = Object.assign(this, laidOut(levelsOf(this.nodes), this.nodes.length, width));
    const scale = Math.min(devicePixelRatio, 32000 / height); // a browser's canvas is no taller
    Object.assign(this.canvas, { width: width * scale, height: height * scale });
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    const [pen, style] = [this.canvas.getContext("2d"), getComputedStyle(this.element)];
    const colours = {};
    const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
    const side = pitch - (pitch > 12 ? 2 : 1);
    pen.scale(scale, scale);
    for (const node of this.nodes) {
      pen.globalAlpha = !this.listed || this.listed.has(node) ? 1 : 0.2;
      pen.fillStyle = colour(`${node.state}-node`) || colour(node.state);
      pen.fillRect(...places[node.index], side, side);
    }
    pen.globalAlpha = 1;
    if (!this.chosen) return;
    const centre = (node) => places[node.index].map((each) => each + side / 2);
    const others = [...this.around.parents, ...this.around.children];
    pen.strokeStyle = colour("text");
    for (const other of others.length <= MOST_LINES ? others : []) {
      pen.moveTo(...centre(this.chosen));
      pen.lineTo(...centre(other));
    }
    pen.stroke();
    pen.lineWidth = 2;
    pen.strokeRect(...places[this.chosen.index].map((each) => each - 1), side + 2, side + 2);
  }
}

// A level fills columns of at most `rows` squares. One too wide for that gets more rows.
function laidOut(levels, count, width) {
  const room = width - 2 * MARGIN;
  const pitch = Math.max(LEAST, Math.min(MOST, Math.floor(Math.sqrt((AREA * room) / (count + levels.length)))));
  const [gap, across] = [Math.ceil(pitch / 2), Math.floor(room / pitch)];
  const rows = Math.max(4, Math.ceil((1.1 * count) / Math.max(across / 2, across - levels.length)));
  const places = [];
  let [left, top, bottom] = [0, 0, 0];
  for (const level of levels) {
    const tall = Math.max(Math.min(rows, level.length), Math.ceil(level.length / across));
    const wide = Math.ceil(level.length / tall);
    if (left + wide * pitch > room) [left, top] = [0, bottom + gap];
    level.forEach(({ index }, n) =>
      (places[index] = [MARGIN + left + Math.floor(n / tall) * pitch, MARGIN + top + (n % tall) * pitch]));
    [left, bottom] = [left + wide * pitch + gap, Math.max(bottom, top + tall * pitch)];
  }
  return { pitch, places, height: bottom + 2 * MARGIN };
}
