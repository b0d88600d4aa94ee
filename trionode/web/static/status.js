// Draws each picture that the node sends. Whatever it says goes into the page as text, never as markup.

const RETRY_MS = 1000;
const SILENCE_MS = 10000;
const GOLDEN_ANGLE = 137.5; // Hues this far apart stay distinct, however many there are.
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const $ = (id) => document.getElementById(id);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const count = (number) => number.toLocaleString("en");

function size(bytes) {
  let unit = 0;
  for (; bytes >= 1023.5 && unit < UNITS.length - 1; unit++) bytes /= 1024;
  return `${unit && bytes < 100 ? Number(bytes.toPrecision(3)) : Math.round(bytes)} ${UNITS[unit]}`;
}

const rate = (bytes) => `${size(bytes)}/s`;

function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// Elements.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS($("plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const quiet = (...children) => element("span", "quiet", ...children);
const empty = (text) => element("p", "empty", text);
const unlessZero = (number, format) => (number ? format(number) : quiet("–"));

// A user's name: cut short if long, and unable to reverse the text around it.
const label = (text) => Object.assign(element("bdi", "", text), { title: text });

function bar(fraction, className = "") {
  const filled = element("div");
  filled.style.width = `${Math.min(100, 100 * fraction).toFixed(1)}%`;
  return element("div", `bar ${className}`, filled);
}

function gauge([used, budget], className) {
  const fraction = budget ? used / budget : 0;
  const filled = bar(fraction, fraction > 0.9 ? "full" : className);
  return element("div", "gauge", size(used), quiet(` of ${size(budget)}`), filled);
}

// A column is [heading, class, function from a row to its cell's contents].
function table(columns, rows, whenEmpty) {
  if (!rows) return empty("Loading…");
  if (!rows.length) return empty(whenEmpty);
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const line = (row) => element("tr", "", ...columns.map(([, kind, of]) => element("td", kind, ...[of(row)].flat())));
  const headed = columns.some(([heading]) => heading) ? [element("thead", "", head)] : [];
  return element("table", "", ...headed, element("tbody", "", ...rows.map(line)));
}

// Leaves alone what has not changed, so that its text can be selected and its tooltips stay open.
function show(id, ...children) {
  const old = $(id).childNodes;
  const same = old.length === children.length && children.every((child, at) => child.isEqualNode(old[at]));
  if (!same) $(id).replaceChildren(...children);
}

// The parts of the page.

function totals(picture, answering) {
  const total = (title, figure, note) => element("div", "total", quiet(title), element("strong", "", figure), quiet(note));
  const store = (title, tier) => {
    const [used, budget] = [0, 1].map((at) => sum(answering, (node) => node[tier][at]));
    return total(title, size(used), `of ${size(budget)}`);
  };
  const silent = picture.nodes.filter((node) => !node.memory && node.state !== "exited").length;
  const tasks = (field) => count(sum(answering, (node) => node.tasks[field]));
  const saved = sum(answering, (node) => node.saved);
  return [
    total("Nodes", count(answering.length), silent ? `and ${silent} not answering` : "all answering"),
    total("Throughput", rate(sum(answering, (node) => node.sending)), saved ? `${size(saved)} saved by patches` : "between nodes"),
    store("Memory", "memory"),
    store("Disk", "disk"),
    total("Names", count(picture.name_count), `${count(sum(answering, (node) => node.objects))} copies stored`),
    total("Tasks running", tasks("running"), `${tasks("pending")} pending`),
  ];
}

function plot({ history, history_s: longest }) {
  const span = [longest / 4, longest / 2].find((seconds) => history[0][0] <= seconds) ?? longest;
  const { width, height } = $("plot").getBoundingClientRect();
  const [left, right, top, bottom] = [70, width - 2, 8, height - 20];
  const peak = Math.max(4096, ...history.map(([, memory, disk]) => memory + disk));
  const ceiling = 2 ** Math.ceil(Math.log2(peak));
  const x = (age) => right - ((right - left) * age) / span;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / ceiling;
  const parts = [];
  for (const bytes of [0, 1, 2, 3, 4].map((step) => (ceiling * step) / 4)) {
    parts.push(shape("line", { x1: left, x2: right, y1: y(bytes), y2: y(bytes) }));
    parts.push(shape("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, rate(bytes)));
  }
  for (const [age, anchor] of [[span, "start"], [span / 2, "middle"], [0, "end"]]) {
    parts.push(shape("text", { x: x(age), y: height - 3, "text-anchor": anchor }, age ? `${age} s ago` : "now"));
  }
  const line = (of) => history.map(([age, memory, disk]) => `${x(age)},${y(of(memory, disk))}`);
  const [floor, middle, roof] = [line(() => 0), line((_, disk) => disk), line((memory, disk) => memory + disk)];
  const layers = [["memory", middle, roof]];
  if (history.some(([, , disk]) => disk)) layers.push(["disk", floor, middle]);
  for (const [kind, lower, upper] of layers) {
    parts.push(shape("polygon", { class: kind, points: [...upper, ...[...lower].reverse()].join(" ") }));
    parts.push(shape("polyline", { class: kind, points: upper.join(" ") }));
  }
  return parts;
}

function share(bytes, done) {
  const percent = (100 * bytes) / done;
  if (percent < 1) return "<1%";
  return `${Math.min(Math.round(percent), bytes < done ? 99 : 100)}%`;
}

// One node's progress with one object. The bar has a stripe for each source.
function leg({ receiver, holder, shares, patched, done, rate: speed }, whole, colourOf) {
  const coloured = (made, source) => {
    made.style.setProperty("--colour", colourOf(source));
    return made;
  };
  const stripe = ([source, bytes]) => {
    const made = coloured(element("div"), source);
    made.style.width = `${((100 * bytes) / whole).toFixed(2)}%`;
    return made;
  };
  const key = ([source, bytes]) =>
    coloured(element("span", "key", source === null ? quiet(patched ? "patch" : "earlier") : label(source), ` ${share(bytes, done)}`), source);
  // The stripes go by name, so that they keep their places as the shares change.
  const stripes = [...shares].sort(([one], [other]) => (one ?? "").localeCompare(other ?? "")).map(stripe);
  return element(
    "div",
    "leg",
    element("span", "receiver", quiet("to "), label(receiver)),
    element("div", "bar", ...stripes),
    element("span", "number", `${Math.floor((100 * done) / whole)}%`),
    element("span", "minor number", unlessZero(speed, rate)),
    element("span", "number quiet", speed && done < whole ? `${duration((whole - done) / speed)} left` : ""),
    element("span", "sources", ...(done ? [quiet("from"), ...shares.map(key)] : [quiet("asked ", label(holder))])),
  );
}

function transfers({ transfers: objects, other_arrivals: others, nodes: members }) {
  const colourOf = (source) => {
    const place = members.findIndex((node) => node.name === source);
    return place < 0 ? "var(--quiet)" : `hsl(${(212 + GOLDEN_ANGLE * place) % 360} 62% ${place % 2 ? 60 : 46}%)`;
  };
  const parts = objects.map(({ id, name, size: whole, legs }) => {
    const heading = element("h3", "", label(name ?? id), element("small", "", size(whole)));
    return element("div", "transfer", heading, ...legs.map((one) => leg(one, whole, colourOf)));
  });
  if (others.length) {
    const counts = others.flatMap(([node, number], at) => [`${at ? ", " : ""}${count(number)} at `, label(node)]);
    parts.push(element("p", "empty", `${objects.length ? "Other objects" : "Objects"} yet to arrive: `, ...counts));
  }
  return parts.length ? parts : [empty("None under way.")];
}

function nodes(picture) {
  const known = (of) => (node) => (node.memory ? of(node) : "");
  const columns = [
    ["Node", "", (node) => [label(node.name), element("small", "", node.name === picture.here ? "this node" : "")]],
    ["State", "", (node) => element("span", `state ${node.state}`, node.state)],
    ["Address", "minor quiet", (node) => label(node.address)],
    ["Memory", "wide", known((node) => gauge(node.memory, "memory"))],
    ["Disk", "wide", known((node) => gauge(node.disk, "disk"))],
    ["Copies", "number", known((node) => count(node.objects))],
    ["Queued", "number", known((node) => unlessZero(node.queued, count))],
    ["Sending", "number", known((node) => unlessZero(node.sending, rate))],
    ["Receiving", "number", known((node) => unlessZero(node.receiving, rate))],
    ["Saved", "minor number", known((node) => unlessZero(node.saved, size))],
  ];
  return table(columns, picture.nodes);
}

function tasks(answering) {
  const busy = ({ running, workers }) => element("div", "gauge", `${running}`, quiet(` of ${workers}`), bar(running / workers));
  const counted = (heading, field) => [heading, "number", (node) => unlessZero(node.tasks[field], count)];
  const columns = [
    ["Node", "", (node) => label(node.name)],
    ["Workers busy", "wide", (node) => (node.tasks.workers ? busy(node.tasks) : quiet("no workers"))],
    counted("Waiting", "waiting"),
    counted("Pending", "pending"),
    counted("Done", "done"),
    counted("Failed", "failed"),
  ];
  const involved = answering.filter((node) => Object.values(node.tasks).some(Boolean));
  return table(columns, involved, "No node has workers. Start one with --workers to run tasks.");
}

function few(names) {
  const more = names.length > 4 ? ` and ${names.length - 4} more` : "";
  return names.slice(0, 4).join(", ") + more;
}

function names(rows) {
  const columns = [
    ["Name", "", (info) => label(info.name)],
    ["Size", "number", (info) => size(info.size)],
    ["Kind", "minor quiet", (info) => info.kind],
    ["Holders", "wraps", (info) => few(info.holders) || element("span", "lost", "none reachable")],
  ];
  return table(columns, rows, "Nothing has a name yet.");
}

function largest(rows) {
  const where = (copy) => [copy.in_memory && "memory", copy.on_disk && "disk"].filter(Boolean).join(" and ");
  const who = (node, sessions) => few(sessions.map((session) => (session === "this node" ? node : session)));
  const keepers = (node, copy) =>
    [
      copy.spare ? "a base for patches, can be evicted" : !copy.kept && "cached",
      copy.names.length && (copy.names.length > 1 ? `${copy.names.length} names` : "its name"),
      copy.refs.length && `refs: ${who(node, copy.refs)}`,
      copy.holds.length && `holds: ${few(copy.holds)}`,
      copy.views.length && `views: ${who(node, copy.views)}`,
    ].filter(Boolean).join("; ");
  const columns = [
    ["Object", "", ([, copy]) => label(copy.names[0] ?? copy.id)],
    ["Size", "number", ([, copy]) => size(copy.size)],
    ["Where", "", ([node, copy]) => [label(node), element("small", "", where(copy))]],
    ["Held by", "minor wraps quiet", ([node, copy]) => keepers(node, copy)],
  ];
  return table(columns, rows, "The stores are empty.");
}

function draw(picture) {
  const answering = picture.nodes.filter((node) => node.memory);
  const listed = picture.names?.length;
  document.querySelector("main").hidden = false;
  document.title = `${picture.here} · trionode`;
  show("here", quiet("seen from ", label(picture.here)));
  show("totals", ...totals(picture, answering));
  window.onresize = () => show("plot", ...plot(picture));
  window.onresize();
  show("transfers", ...transfers(picture));
  show("nodes", nodes(picture));
  show("tasks", tasks(answering));
  show("names", names(picture.names));
  show("largest", largest(picture.largest));
  $("name-count").textContent = listed && listed < picture.name_count ? `the first ${listed} of ${count(picture.name_count)}` : "";
}

// The link to the node. A tab in the background lets go of it, so that the node stops polling.

let socket = null;
let timer = null;

function setLink(state, text) {
  if ($("link").textContent !== text) Object.assign($("link"), { className: `state ${state}`, textContent: text });
  document.querySelector("main").classList.toggle("stale", state !== "live");
}

function after(ms, action) {
  clearTimeout(timer);
  timer = setTimeout(action, ms);
}

function disconnect() {
  clearTimeout(timer);
  if (socket) Object.assign(socket, { onmessage: null, onclose: null }).close();
  socket = null;
}

function connect() {
  disconnect();
  if (document.hidden) return setLink("", "paused");
  const url = new URL(`live${location.search}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  socket.onclose = lost;
  socket.onmessage = ({ data }) => {
    after(SILENCE_MS, lost);
    setLink("live", "live");
    draw(JSON.parse(data));
  };
  after(SILENCE_MS, lost);
}

async function lost() {
  disconnect();
  // A refused WebSocket does not say why.
  const answer = await fetch(location.href, { method: "HEAD", signal: AbortSignal.timeout(RETRY_MS) }).catch(() => null);
  if (socket) return;
  if (answer?.status === 403) return setLink("lost", "the node has restarted: open the new URL from its log");
  setLink("lost", "no answer from the node: retrying");
  after(RETRY_MS, connect);
}

document.addEventListener("visibilitychange", connect);
connect();
