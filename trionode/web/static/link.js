// The link to the node. A tab in the background lets go of it, so that the node stops polling.

import { $, show } from "./dom.js";

const RETRY_MS = 1000;
const SILENCE_MS = 6000; // A picture comes every second, or after 2.5 s if it waits for a peer.

let socket = null;
let timer = null;
let onPicture = null;

// The notice is in the header, which stays in view.
function setLink(state, text, notice = "") {
  $("link").className = `state ${state}`;
  show("link", text);
  show("notice", notice);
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
    onPicture(JSON.parse(data));
  };
  after(SILENCE_MS, lost);
}

async function lost() {
  disconnect();
  // A refused WebSocket does not say why.
  const question = fetch(location.href, { method: "HEAD", signal: AbortSignal.timeout(RETRY_MS) });
  const answer = await question.catch(() => null);
  if (socket) return;
  if (answer?.status === 403) {
    return setLink("lost", "restarted", "The node has restarted, and this picture is old: open the new URL from its log.");
  }
  setLink("lost", "retrying", "The node does not answer, and this picture is old.");
  after(RETRY_MS, connect);
}

export function follow(draw) {
  onPicture = draw;
  document.addEventListener("visibilitychange", connect);
  connect();
}
