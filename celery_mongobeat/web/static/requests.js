// How a dialog sends its request, and what the page does with the answer.

import { call, dataPath } from "./server.js";
import { feeds, refresh } from "./state.js";

const BULK_PATIENCE = 600000;

export const shownJob = () => feeds.page.data;
export const filled = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value?.trim?.() ?? value));

// Without a job, the body has a prefix.
export const post = (action, job, body) =>
  call("POST", dataPath(action, { name: job }), { body, patience: job ? undefined : BULK_PATIENCE });

// The notice comes after the page has been read again, so that it can be checked against what is shown.
export const sending = (request, tell) => async (values, found, close) => {
  const answer = await request(values, found);
  await Promise.all([feeds.page.refresh(), feeds.cluster.refresh()]);
  close();
  await tell(answer);
  refresh();
};
