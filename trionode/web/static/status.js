// Draws each picture that the node sends.

import { $, show } from "./dom.js";
import { follow } from "./link.js";
import { refreshNames } from "./names.js";
import { nodes } from "./nodes.js";
import { plot } from "./plot.js";
import { stores, storesAge } from "./stores.js";
import { alerts, totals } from "./summary.js";
import { latestFailures, longestRunning, tasks } from "./tasks.js";
import { transfers } from "./transfers.js";

function draw(picture) {
  const answering = picture.nodes.filter((node) => node.memory);
  document.querySelector("main").hidden = false;
  document.title = `${picture.here} · trionode`;
  show("alerts", alerts(picture));
  show("totals", totals(picture, answering));
  window.onresize = () => $("plot").replaceChildren(...plot(picture));
  window.onresize();
  show("transfers", transfers(picture));
  show("nodes", nodes(picture));
  show("tasks", tasks(answering));
  show("longest", longestRunning(picture));
  show("failures", latestFailures(picture));
  show("stores", stores(picture, answering));
  show("stores-age", storesAge(picture));
  refreshNames(picture);
}

follow(draw);
