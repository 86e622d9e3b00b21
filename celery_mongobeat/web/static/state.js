// All that the page knows, and the view of it that the pages are drawn from.

import { Feed } from "./server.js";

export const redraw = () => dispatchEvent(new Event("redraw"));

export const feeds = {
  // The cheap one tells whether the server is there, so the others may take their time.
  cluster: new Feed(redraw, { patience: 13000 }),
  census: new Feed(redraw),
  page: new Feed(redraw),
  failures: new Feed(redraw, { every: 4000 }),
  timeline: new Feed(redraw, { every: 4000 }),
};

export const state = { route: {}, notice: null, editor: null, signInNote: null };

export const refresh = () => Promise.all(Object.values(feeds).map((feed) => feed.refresh()));

export function currentView() {
  const { cluster, census, page, failures, timeline } = feeds;
  const problems = Object.values(feeds).map((feed) => feed.problem).filter(Boolean);
  const denied = problems.find((problem) => problem.isDenial);
  const outage = denied ? null : (cluster.problem ?? problems.find((problem) => problem.isOutage));
  const lag = Object.fromEntries(Object.entries(feeds).map(([name, feed]) => [name, feed.lag]));
  return {
    ...state,
    denied,
    outage,
    cluster: denied ? null : cluster.data,
    wasSignedIn: Boolean(cluster.data),
    isAdmin: cluster.data?.caller.role === "admin",
    census: census.data,
    failures: failures.data,
    timeline: timeline.data,
    page: page.data,
    pending: page.pending,
    // Why what was asked for cannot be shown. Rows from an earlier address are no answer to it.
    refusal: [400, 404].includes(page.problem?.status) ? page.problem : page.pending ? outage : null,
    // For each feed, the age of its data if that is over a few seconds, and otherwise 0.
    lag: { ...lag, headline: Math.max(lag.cluster, lag.census) },
    asOf: Math.min(...[cluster, census, page].filter((feed) => feed.data).map((feed) => feed.asOf)),
    // MongoDB's time, not the browser's. It stands still while nothing new comes in.
    now: Date.parse(cluster.data?.now) + (outage ? 0 : Date.now() - cluster.readAt),
  };
}
