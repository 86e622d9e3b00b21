// The front page: trouble, recent failures, the timeline, the jobs, the pools, the nodes.

import { attention } from "./attention.js";
import { h } from "./dom.js";
import { recentFailures } from "./failures.js";
import { duration, number } from "./format.js";
import { jobList } from "./list.js";
import { badge, blank, name, panel, table, when } from "./parts.js";
import { timeline } from "./timeline.js";

export function overview(view) {
  return [attention(view), recentFailures(view), timeline(view), jobList(view), pools(view), nodes(view)];
}

function pools({ census }) {
  const rows = census?.pools.map((pool) => ({
    key: pool.name,
    cells: [[name(pool.name), " ", pool.trouble && badge("stalled")], ...[pool.size, pool.running, pool.queued, pool.waiting].map(number)],
  }));
  return rows?.length > 0 && panel("pools", "Pools", null, table("pools", ["Pool", "Size", "Running", "Queued", "Waiting"], rows));
}

function nodes({ cluster, now }) {
  const rows = cluster.nodes.map((node) => ({
    key: node.id,
    cells: [
      [name(node.id), h("small", null, name(node.app), " · ", name(node.broker))],
      when(node.startedAt, now),
      when(node.seenAt, now),
      `${["−", "", "+"][Math.sign(node.clockSkewMs) + 1]}${duration(Math.abs(node.clockSkewMs))}`,
      node.version,
    ],
  }));
  const body = rows.length
    ? table("nodes", ["Node", "Started", "Seen", "Clock skew", "Version"], rows)
    : blank("No live nodes", "A node shows here for as long as it reaches MongoDB.");
  return panel("nodes", "Nodes", null, body);
}
