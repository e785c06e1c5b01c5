// The three charts over time, drawn by Plotly.

const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// Plotly reads a few HTML tags in names.
const escaped = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

let library;

// The library is large, so it is loaded only once the tables are there.
function loadLibrary() {
  return new Promise((onload) => {
    const script = document.createElement("script");
    document.head.append(Object.assign(script, { src: "plotly.min.js", onload }));
  });
}

export async function drawCharts(timeline) {
  await (library ??= loadLibrary());
  const x = timeline.map((sample) => new Date(1000 * sample.time));
  const series = (name, value) => ({
    name: escaped(name),
    x,
    y: timeline.map((sample) => value(sample) ?? null),
    mode: "lines",
    line: { width: 1.8 },
  });
  const area = (name, tone, value) => ({
    ...series(name, value),
    line: { width: 1.8, color: color(tone) },
    fill: "tozeroy",
    fillcolor: `${color(tone)}22`,
  });
  const states = ["idle", "running", "held"];
  const daemons = Object.keys(timeline.at(-1).duty).sort();

  draw("jobs-chart", states.map((state) => area(state, state, (sample) => sample.jobs?.[state])));
  draw("slots-chart", [
    area("in the pool", "free", (sample) => sample.cpus),
    area("claimed", "running", (sample) => sample.busy_cpus),
  ]);
  draw("duty-chart", daemons.map((name) => series(name, (sample) => sample.duty[name])), ".0%");
}

function draw(id, traces, tickformat) {
  const axis = { gridcolor: color("line"), zerolinecolor: color("line"), fixedrange: true };
  const layout = {
    margin: { l: 40, r: 4, t: 4, b: 22 },
    font: { family: "system-ui, sans-serif", size: 11, color: color("faint") },
    paper_bgcolor: color("card"),
    plot_bgcolor: color("card"),
    xaxis: { ...axis, type: "date", tickformat: "%H:%M:%S", nticks: 5, showgrid: false },
    yaxis: { ...axis, rangemode: "tozero", minallowed: 0, nticks: 5, tickformat },
    showlegend: traces.length <= 6,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x unified",
    uirevision: id,
  };
  Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}
