import { describe, expect, it } from "vitest"
import { check, RESUME_WITHIN_MILLIS } from "../../../scripts/chaos/check.ts"
import { report } from "../../../scripts/chaos/report.ts"
import { CHOSEN_DELAY_MILLIS, concurrency, RETRY_MILLIS } from "../../../scripts/chaos/workload.ts"

const confirmed = (...ids) => ({ _tag: "Confirmed", at: 1, messages: ids.map((id) => ({ id, sentAt: 0 })) })
const started = (id, at, more) => ({ _tag: "Started", at, attempts: [{ id, sentAt: 0, retryCount: 0, ...more }] })
const ended = (id, at, more) => ({ ...started(id, at, { result: "succeeded", ...more }), _tag: "Ended" })
const ran = (id, at, more) => [started(id, at, more), ended(id, at + 1, more)]

/** Each list of entries is the journal of one worker. Even and odd ids are the two keys. */
const verdictOn = (workers, { fate = "succeeds", queue = "plain", ...rest } = {}) =>
  check({
    scriptOf: (id) => ({ queue, fate, key: id % 2, millis: 0 }),
    queues: [queue],
    journals: workers.map((entries, index) => ({
      actor: `worker-${index + 1}`,
      entries: entries.flat().map((entry) => ({ queue, ...entry }))
    })),
    deadLetters: [],
    faults: [],
    incidents: [],
    ...rest
  })

const broken = (workers, evidence) => verdictOn(workers, evidence).violations.map(({ rule }) => rule)

describe("the chaos checker", () => {
  it("counts a message that ran twice as a duplicate, and passes", () => {
    const verdict = verdictOn([[confirmed(1, 2), ran(1, 10), ran(2, 20)], [ran(2, 30)]])
    expect(verdict).toMatchObject({ confirmed: 2, succeeded: 2, duplicates: 1, violations: [] })
    expect(report(verdict)).toMatch(/lost +0\nduplicates +1\n[^]*PASSED$/)
  })

  it("calls a confirmed message lost if it never ran, only started, or only failed", () => {
    const verdict = verdictOn([[confirmed(1, 2, 3, 4), ran(3, 5, { result: "transient" }), ran(4, 8), started(2, 10)]])
    expect(verdict.violations).toEqual(
      [1, 2, 3].map((id) => ({ rule: "lost", detail: `message ${id} (succeeds, plain)` }))
    )
    expect(report(verdict)).toMatch(/lost +3\n[^]*message 2 [^]*FAILED$/)
  })

  it("accepts a dead letter only after the failure that earns it", () => {
    const dead = (fate, ...entries) => broken([[confirmed(1), ...entries]], { fate, deadLetters: ["1"] })
    const failures = [0, 1, 2].map((retryCount) => ran(1, retryCount * 1000, { retryCount, result: "transient" }))
    expect(dead("malformed")).toEqual([])
    expect(dead("permanent", ran(1, 5, { result: "permanent" }))).toEqual([])
    expect(dead("alwaysFails", ...failures)).toEqual([])
    expect(dead("permanent")).toEqual(["wronglyDead"])
    expect(dead("alwaysFails", ...failures.slice(0, 2))).toEqual(["wronglyDead"])
    expect(dead("succeeds", ran(1, 5))).toEqual(["wronglyDead"])
    expect(dead("failsOnce", ...failures)).toEqual(["wronglyDead"])
    expect(broken([], { fate: "malformed", deadLetters: [undefined, "pack"] })).toEqual(["wronglyDead", "wronglyDead"])
  })

  it.each([
    ["transient", RETRY_MILLIS],
    ["threw", RETRY_MILLIS],
    ["retryAfter", CHOSEN_DELAY_MILLIS]
  ])("measures the wait after %s from the first such failure in any worker", (result, wait) => {
    const retryAfter = (millis) =>
      broken([[ran(1, 11 + millis, { retryCount: 1 })], [ran(1, 10, { result }), ran(1, 100, { result })]])
    expect(retryAfter(wait)).toEqual([])
    expect(retryAfter(wait - 2)).toEqual(["early"])
  })

  it("objects to a retry that no failure came before, and to a delayed message that is early", () => {
    expect(broken([[ran(1, 5, { result: "interrupted" }), ran(1, 5000, { retryCount: 1 })]])).toEqual(["early"])
    expect(broken([[ran(1, CHOSEN_DELAY_MILLIS)]], { fate: "delayed" })).toEqual([])
    expect(broken([[ran(1, CHOSEN_DELAY_MILLIS - 2)]], { fate: "delayed" })).toEqual(["early"])
  })

  it("holds each process to the concurrency bound", () => {
    const full = Array.from({ length: concurrency.plain }, (_, id) => started(id, 1))
    expect(broken([full, [...full, ended(0, 2), started(99, 3)]])).toEqual([])
    expect(broken([[...full, started(99, 3)]])).toEqual(["overBound"])
  })

  it("lets only different keys overlap on the ordered queue", () => {
    expect(broken([[started(1, 1), ran(2, 2), ran(4, 4)]], { queue: "ordered" })).toEqual([])
    expect(broken([[started(1, 1), ran(3, 2)]], { queue: "ordered" })).toEqual(["keyOverlap"])
  })

  it("lets a handler end during a pause, but not start", () => {
    const [pause, resume] = ["Paused", "Resumed"].map((_tag) => ({ _tag, at: 2 }))
    expect(broken([[started(1, 1), pause, ended(1, 3), resume, ran(2, 5)]])).toEqual([])
    expect(broken([[pause, ran(2, 5), resume]])).toEqual(["whilePaused"])
  })

  describe("after a fault", () => {
    const faults = [{ kind: "link-dead", target: "a link", endedAt: 100, actors: ["worker-1", "worker-2"] }]
    const fresh = (at) => ran(1, at - 1, { sentAt: 101 })

    it("times the recovery by the last worker to finish a message that was published since", () => {
      const verdict = verdictOn([[fresh(150)], [ran(2, 110), fresh(400), ran(3, 900, { sentAt: 800 })]], { faults })
      expect(verdict).toMatchObject({ recoveries: [{ kind: "link-dead", millis: 300 }], violations: [] })
    })

    it("finds a stall in one worker or on one queue, however busy the others are", () => {
      expect(broken([[fresh(150)], [ran(2, 110)]], { faults })).toEqual(["stalled"])
      expect(broken([[fresh(150)], [fresh(101 + RESUME_WITHIN_MILLIS)]], { faults })).toEqual(["stalled"])
      expect(broken([[fresh(150)], [fresh(150)]], { faults, queues: ["plain", "packed"] })).toEqual(["stalled"])
    })
  })

  it("fails a run in which a process ended by itself", () => {
    expect(broken([], { incidents: ["worker-1 ended by itself"] })).toEqual(["incident"])
  })
})
