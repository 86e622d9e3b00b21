// Signing in and out.

import { drafts } from "./editor.js";
import { notify } from "./notices.js";
import { call } from "./server.js";
import { feeds, redraw, refresh, state } from "./state.js";

const SIGNED_OUT = "You are signed out in this browser. The token itself stays valid, so a link that holds it still signs in";
const LINK_ENDED = "You are signed out, and the link has ended. serve has printed a new one";

// People paste the whole link or the whole header, in quotes or wrapped over lines.
export async function signIn(pasted) {
  const token = pasted.replace(/^.*(token=|bearer\s)/is, "").replace(/[^\w.-]/g, "");
  const refusal = await call("POST", "_session", { headers: { Authorization: `Bearer ${token}` } }).then(
    () => null,
    (problem) => problem.message,
  );
  if (!refusal) for (const feed of Object.values(feeds)) feed.forget(); // It may be someone with another role.
  await refresh();
  const { problem, data } = feeds.cluster;
  const text = refusal ?? (problem?.status === 401 && "The browser did not keep the sign-in cookie");
  state.signInNote = text && (problem || !data) ? { tone: "bad", text } : null;
  redraw();
}

export async function signOut() {
  try {
    const { linkEnded } = await call("DELETE", "_session");
    Object.assign(state, { signInNote: { tone: "quiet", text: linkEnded ? LINK_ENDED : SIGNED_OUT }, editor: null, notice: null });
    drafts.clear();
    for (const feed of Object.values(feeds)) feed.forget();
  } catch (problem) {
    notify(`Signing out failed, so you are still signed in. ${problem.message}.`, { tone: "bad", lasts: true });
  }
  await refresh();
}
