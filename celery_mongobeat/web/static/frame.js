// What surrounds a page: the bar at the top, the outage banner and the sign-in form.

import { h } from "./dom.js";
import { clock } from "./format.js";
import { name } from "./parts.js";

export function header({ cluster, outage, readAt }) {
  const [kind, word] = outage ? ["bad", "Offline"] : ["good", "Live"];
  const bar = h(
    "div",
    { class: "bar" },
    h("a", { class: "brand", href: "#" }, h("img", { src: "_static/icon.svg", alt: "" }), "mongobeat"),
    cluster && h("span", { class: "namespace", title: "Namespace" }, name(cluster.namespace)),
    (cluster || outage) && h("span", { class: `pulse ${kind}`, "data-key": "pulse" }, word),
    cluster?.canSignOut && h("button", { class: "plain", "data-action": "sign-out" }, "Sign out"),
  );
  return h("header", null, bar, outage && banner(outage, cluster && readAt));
}

function banner(problem, readAt) {
  const title = problem.status === 0 ? "Lost contact with the dashboard's server" : problem.message;
  const age = readAt ? `What you see is from ${clock(readAt)}. ` : "";
  return h("div", { class: "outage", role: "alert" }, h("strong", null, title), ` ${age}Trying again…`);
}

export function signIn(problem, refusal) {
  // Without a token at fault, it is the host app that decides.
  if (problem.status === 403 && !problem.message.includes("token")) {
    return h("div", { class: "panel sign-in" }, h("h1", null, "No access"), h("p", null, `${problem.message}.`));
  }
  const reason = refusal ?? (problem.message.includes("is needed") ? null : problem.message);
  return h(
    "form",
    { class: "panel sign-in", id: "sign-in" },
    h("h1", null, "Sign in"),
    h("p", null, "Open the link that ", h("code", null, "celery mongobeat serve"), " printed, or paste a token with the role admin."),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", type: "password", autocomplete: "off", required: "", autofocus: "" }),
    h("p", { class: "notice bad", role: "alert" }, reason && `${reason}.`),
    h("button", { class: "primary" }, "Sign in"),
  );
}
