// A CPU and memory quota for each owner, over all of the owner's workspaces on this host, stopped ones too.

import { log, settings } from "hostler:policy/context@1.1.0";

/** @import { Snapshot, Workspace } from "hostler:policy/facts@1.1.0" */
/** @typedef {{ cpus: number, memory_gib: number }} Usage */
/** @typedef {Usage & { label: string, owners: Record<string, Partial<Usage>> }} Settings */

const GIB = 2 ** 30;
const RESOURCES = /** @type {const} */ (["cpus", "memory_gib"]);
const UNITS = { cpus: "CPUs", memory_gib: "GiB of memory" };

/** @param {string} json @returns {Settings} */
function parse(json) {
  return { label: "owner", cpus: 8, memory_gib: 16, owners: {}, ...JSON.parse(json) };
}

/** @param {string} prefix @param {unknown} limits */
function checkLimits(prefix, limits) {
  if (typeof limits !== "object" || limits === null) throw `\`${prefix.slice(0, -1)}\` must be a table`;
  for (const [key, limit] of Object.entries(limits)) {
    if (!Object.hasOwn(UNITS, key)) throw `unknown key \`${prefix}${key}\``;
    if (typeof limit !== "number" || limit < 0) throw `\`${prefix}${key}\` must be a number, 0 or more`;
  }
}

/** @type {typeof import("hostler:policy/validation@1.1.0")} */
export const validation = {
  // A thrown string is the error of a WIT result.
  validate(json) {
    const { label, owners, ...limits } = parse(json);
    if (typeof label !== "string") throw "`label` must be the name of a label";
    if (typeof owners !== "object" || owners === null) throw "`owners` must be a table";
    checkLimits("", limits);
    for (const [owner, own] of Object.entries(owners)) checkLimits(`owners.${owner}.`, own);
  },
};

/** A size that is unknown becomes NaN, which fits no limit. @param {Workspace[]} workspaces @returns {Usage} */
function usage(workspaces) {
  const total = { cpus: 0, memory_gib: 0 };
  for (const workspace of workspaces) {
    total.cpus += Number(workspace.cpus());
    total.memory_gib += Number(workspace.memory()) / GIB;
  }
  return total;
}

/** @type {typeof import("hostler:policy/admit@1.1.0")} */
export const admit = {
  /** @param {Snapshot} facts */
  decide(facts) {
    const { label, owners, ...defaults } = parse(settings());
    const planned = facts.plan()?.workspace();
    if (!planned) return { tag: "allow", val: "the plan leaves no workspace" };

    // Workspaces without the label share one quota, so leaving it out is no way around.
    const owner = planned.label(label);
    const who = owner ?? `workspaces without the label ${label}`;
    const owned = (/** @type {Workspace} */ workspace) => workspace.label(label) === owner;
    const current = facts.workspace();
    const before = usage(current && current.state() !== "absent" && owned(current) ? [current] : []);
    const after = usage([planned]);
    // An owner who is over the quota can still stop, shrink and rebuild.
    const growing = RESOURCES.filter((resource) => !(after[resource] <= before[resource]));
    if (growing.length === 0) return { tag: "allow", val: "it takes no more than before" };

    const others = facts.host()?.workspaces();
    if (!others) return { tag: "refuse", val: "the host's other workspaces are unknown" };
    const taken = usage(others.filter(owned));
    const limits = { ...defaults, ...(owner === undefined ? {} : owners[owner]) };
    for (const resource of growing) {
      const total = taken[resource] + after[resource];
      const summary = `${who} would have ${total} of ${limits[resource]} ${UNITS[resource]}`;
      if (!(total <= limits[resource])) {
        return { tag: "refuse", val: `${summary}; ask for less, or delete a workspace` };
      }
      log(summary);
    }
    return { tag: "allow", val: `within the quota of ${who}` };
  },
};
