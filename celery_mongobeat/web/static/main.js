// Follows the address, keeps the feeds running, draws the page, and acts on clicks and keys.

import { h, patch } from "./dom.js";
import { visible } from "./format.js";
import { header, signIn } from "./frame.js";
import { jobPage } from "./job.js";
import { overview, verdict } from "./overview.js";
import { address } from "./parts.js";
import { call, Feed } from "./server.js";

const $ = (selector) => document.querySelector(selector);

// The cheap one tells whether the server is there, so the other two may take their time.
const cluster = new Feed(draw, 8000);
const census = new Feed(draw);
const page = new Feed(draw);
const feeds = [cluster, census, page];

const state = { route: {}, listAddress: "#", notice: null, busy: false, expanded: false, refusal: null };

function navigate() {
  const values = new URLSearchParams(location.hash.slice(1));
  if (values.has("token")) {
    history.replaceState(null, "", location.pathname + location.search);
    return enter(values.get("token")).then(navigate);
  }
  const route = Object.fromEntries(["job", "search", "state", "after"].map((key) => [key, values.get(key) ?? ""]));
  const { job, ...filters } = route;
  const samePage = job === state.route.job;
  if (!samePage) Object.assign(state, { notice: null, expanded: false, arriving: "job" in state.route });
  if (!job) state.listAddress = address(filters);
  if (!samePage || route.after !== state.route.after) scrollTo(0, 0);
  state.route = route;

  cluster.follow("_data/cluster");
  census.follow("_data/census");
  const query = new URLSearchParams(job ? { name: job } : filters);
  page.follow(`_data/${job ? "job" : "jobs"}?${query}`, { keep: samePage });
  draw();
  if ($("#search") && $("#search").value !== route.search) $("#search").value = route.search;
}

function draw() {
  const problems = feeds.map((feed) => feed.problem).filter(Boolean);
  const denied = problems.find((problem) => problem.isDenial);
  const outage = denied ? null : (cluster.problem ?? problems.find((problem) => problem.isOutage));
  const view = {
    ...state,
    outage,
    cluster: denied ? null : cluster.data,
    census: census.data,
    page: page.data,
    pending: page.pending,
    refusal: [400, 404].includes(page.problem?.status) ? page.problem : null,
    readAt: page.readAt ?? cluster.readAt,
    // MongoDB's time, not the browser's. It stands still while nothing new comes in.
    now: Date.parse(cluster.data?.now) + (outage ? 0 : Date.now() - cluster.readAt),
  };
  let body = null;
  if (denied) body = signIn(denied, state.refusal);
  else if (view.cluster) body = state.route.job ? jobPage(view) : overview(view);
  const key = denied ? "sign-in" : `page:${state.route.job}`;
  patch($("#app"), h("div", null, header(view), h("main", { "data-key": key, class: outage && "stale" }, body)));

  // The tab tells the news too, for whoever keeps it in the background.
  const [kind, headline] = denied ? ["bad", "Sign in"] : view.cluster || outage ? verdict(view) : [];
  const alarmed = kind === "bad" || Boolean(outage);
  const title = [alarmed && headline, !denied && state.route.job && visible(state.route.job), "mongobeat"];
  document.title = title.filter(Boolean).join(" · ");
  const icon = `_static/${alarmed && !denied ? "icon-alert" : "icon"}.svg`;
  if ($("link[rel=icon]").getAttribute("href") !== icon) $("link[rel=icon]").setAttribute("href", icon);

  if (state.arriving && $("h1")) {
    state.arriving = false;
    $("h1").focus({ preventScroll: true });
  }
}

const refresh = () => Promise.all(feeds.map((feed) => feed.refresh()));

// People paste the whole link or the whole header, in quotes or wrapped over lines.
async function enter(pasted) {
  const token = pasted.replace(/^.*(token=|bearer\s)/is, "").replace(/[^\w.-]/g, "");
  state.refusal = await call("POST", "_session", { headers: { Authorization: `Bearer ${token}` } }).then(
    () => null,
    (problem) => problem.message,
  );
  await refresh();
  if (cluster.problem?.status === 401) {
    state.refusal ??= "The browser did not keep the sign-in cookie";
  } else if (cluster.data) {
    state.refusal = null;
  }
  draw();
}

async function change(action, job, describe) {
  state.busy = true;
  draw();
  const notice = await call("POST", `_data/${action}?${new URLSearchParams({ name: job })}`).then(describe, (problem) => {
    const doubt = problem.isOutage ? ". It may or may not have been done." : "";
    return { tone: "bad", text: visible(problem.message) + doubt };
  });
  await page.refresh();
  Object.assign(state, { busy: false, notice: job === state.route.job ? notice : null });
  draw();
  census.refresh();
}

function requested({ acquired }) {
  if (!acquired) return { tone: "warn", text: "Not requested: a run holds the lease." };
  if (!cluster.data.nodes.length) return { tone: "warn", text: "Run requested. It waits until a node is live." };
  return { tone: "good", text: "Run requested." };
}

const ACTIONS = {
  pause: (job) => change("pause", job, () => ({ tone: "good", text: "The job is paused." })),
  resume: (job) => change("resume", job, () => ({ tone: "good", text: "The job is resumed." })),
  "run-now": (job) => {
    const dialog = $("#confirm");
    $("#confirm-name").textContent = visible(job);
    dialog.returnValue = "";
    dialog.onclose = () => dialog.returnValue === "yes" && change("run-now", job, requested);
    dialog.showModal();
  },
  expand: () => {
    state.expanded = !state.expanded;
    draw();
  },
  // If it fails, the feeds say why.
  "sign-out": () => call("DELETE", "_session").then(refresh, refresh),
};

addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  // The second click of a double click on Pause could land on Resume.
  if (button && button.ariaDisabled !== "true" && event.detail < 2) ACTIONS[button.dataset.action](state.route.job);
});

addEventListener("submit", (event) => {
  if (event.target.id !== "sign-in") return;
  event.preventDefault();
  enter($("#token").value);
});

let typing;
function search() {
  clearTimeout(typing);
  if (!$("#search")) return;
  history.replaceState(null, "", address({ search: $("#search").value, state: state.route.state }));
  navigate();
}

addEventListener("input", (event) => {
  if (event.target.id !== "search") return;
  clearTimeout(typing);
  typing = setTimeout(search, 150);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const stops = [...document.querySelectorAll("#search, .jobs .job-link")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  let target;
  if (event.key === "/" && !event.target.matches("input")) target = $("#search");
  else if (step && stops.includes(event.target)) target = stops[stops.indexOf(event.target) + step];
  if (target) {
    event.preventDefault();
    target.focus();
  }
});

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => document.hidden || draw(), 1000);
navigate();
