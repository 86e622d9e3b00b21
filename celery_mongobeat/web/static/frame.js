// What surrounds a page: the bar at the top, the outage banner and the sign-in form.

import { address, kindOf, listAddress } from "./address.js";
import { h } from "./dom.js";
import { moment, span } from "./format.js";
import { name } from "./parts.js";

export function header({ cluster, outage, asOf, lag, route }) {
  const age = Math.max(lag.headline, lag.page);
  const [kind, word] = outage ? ["bad", "Offline"] : age ? ["warn", `${span(age)} old`] : ["good", "Live"];
  const links = [
    h("a", { href: listAddress(), "data-section": "jobs" }, "Jobs"),
    h("a", { href: address({ page: "failures" }), "aria-current": kindOf(route) === "failures" && "page" }, "Failures"),
  ];
  const { name: who, role } = cluster?.caller ?? {};
  const bar = h(
    "div",
    { class: "bar" },
    h("a", { class: "brand", href: "#", "data-section": "attention", "aria-label": "mongobeat" }, h("img", { src: "_static/icon.svg", alt: "" }), h("span", null, "mongobeat")),
    cluster && h("span", { class: "namespace", title: "Namespace" }, name(cluster.namespace)),
    cluster && h("nav", { "aria-label": "Main" }, links),
    (cluster || outage) && h("span", { class: `pulse ${kind}`, "data-key": "pulse" }, word),
    cluster && h("span", { class: "caller", "data-key": "caller" }, who && [name(who), " · "], role),
    cluster?.canSignOut && h("button", { class: "plain", "data-action": "sign-out" }, "Sign out"),
  );
  return h("header", null, bar, outage && banner(outage, cluster && asOf));
}

function banner(problem, asOf) {
  const title = problem.status === 0 ? "Lost contact with the dashboard's server" : problem.message;
  const age = asOf ? `What you see is from ${moment(asOf)}, ${span(Date.now() - asOf)} ago. ` : "";
  return h("div", { class: "outage", role: "alert" }, h("strong", null, title), ` ${age}Trying again…`);
}

export function signInForm({ denied: problem, signInNote, wasSignedIn }) {
  // Without a token at fault, it is the host app that decides.
  if (problem.status === 403 && !problem.message.includes("token")) {
    const login = problem.loginUrl && h("a", { class: "button primary", href: problem.loginUrl }, "Sign in");
    return h("div", { class: "panel sign-in" }, h("h1", null, "No access"), h("p", null, `${problem.message}.`), login);
  }
  // A browser that has dropped the cookie sends no token, so the server cannot say why.
  const reason = problem.message.includes("is needed") ? wasSignedIn && "Your sign-in has ended" : problem.message;
  const note = signInNote || (reason && { tone: "bad", text: `${reason}. Sign in again to go on where you were` });
  return h(
    "form",
    { class: "panel sign-in", "data-form": "sign-in" },
    h("h1", null, "Sign in"),
    h("p", null, "Open the link that ", h("code", null, "celery mongobeat serve"), " printed, or paste a token with the role admin or viewer."),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", type: "password", autocomplete: "off", required: "" }),
    h("p", { class: `notice ${note?.tone ?? ""}`, role: "alert" }, note && `${note.text}.`),
    h("button", { class: "primary" }, "Sign in"),
  );
}
