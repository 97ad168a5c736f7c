import { describe, expect, it } from "@effect/vitest"
import { Arbitrary, Cause } from "effect"
import { Permanent, Requeue, Transient } from "effect-rabbitmq"
import { decide, willRetry } from "../../../src/internal/consume/decide.ts"
import { ofCause } from "../../../src/internal/consume/outcome.ts"
import { among, listOf, property, whole } from "../../support/property.ts"

const counts = Arbitrary.all({ retryCount: whole(0, 6), requeueCount: whole(0, 5) })
const maxRetries = whole(0, 5)
const decision = (_tag, ...rest) => decide({ _tag, cause: Cause.empty }, ...rest)._tag

describe("decide", () => {
  it.each([
    ["Succeeded", 0, ["Ack", "Ack", "Ack"]],
    ["Transient", 0, ["Retry", "DeadLetter", "HandBack"]],
    ["Permanent", 0, ["DeadLetter", "DeadLetter", "DeadLetter"]],
    ["Malformed", 0, ["DeadLetter", "DeadLetter", "DeadLetter"]],
    ["Crashed", 0, ["DeadLetter", "DeadLetter", "DeadLetter"]],
    ["Requeue", 2, ["Requeue", "Requeue", "HandBack"]],
    ["Requeue", 3, ["Retry", "DeadLetter", "HandBack"]],
    ["Excused", 3, ["Requeue", "Requeue", "HandBack"]],
    ["CutOff", 0, ["HandBack", "HandBack", "HandBack"]]
  ])("gives %s after %i requeues, with retries left, with none and in shutdown: %j", (outcome, requeueCount, row) => {
    const at = (retryCount, stopping) => decision(outcome, { retryCount, requeueCount }, 3, stopping)
    expect([at(2, false), at(3, false), at(2, true)]).toEqual(row)
    expect(at(3, true)).toBe(row[2])
  })

  property("retries exactly when willRetry says so", { counts, maxRetries }, ({ counts, maxRetries }) => {
    expect(willRetry(counts, maxRetries)).toBe(counts.retryCount < maxRetries)
    expect(decision("Transient", counts, maxRetries, false) === "Retry").toBe(willRetry(counts, maxRetries))
  })

  property(
    "dead-letters a failing message after all its retries and at most three requeues",
    { maxRetries, failures: listOf(among("Transient", "Requeue"), 9) },
    ({ failures, maxRetries }) => {
      const spent = { retryCount: 0, requeueCount: 0 }
      const next = (attempt) => decision(failures[attempt] ?? "Requeue", spent, maxRetries, false)
      let [attempt, last] = [0, next(0)]
      for (; last !== "DeadLetter" && attempt < maxRetries + 3; last = next(++attempt)) {
        spent[last === "Retry" ? "retryCount" : "requeueCount"]++
      }
      expect([last, spent.retryCount]).toEqual(["DeadLetter", maxRetries])
    }
  )

  const reasons = {
    defect: Cause.makeDieReason("boom"),
    Transient: Cause.makeFailReason(new Transient()),
    Requeue: Cause.makeFailReason(new Requeue()),
    Permanent: Cause.makeFailReason(new Permanent()),
    interrupt: Cause.makeInterruptReason(1)
  }

  property(
    "is given the gentlest reading of failures that came together",
    { kinds: listOf(among(...Object.keys(reasons)), 4) },
    ({ kinds }) => {
      const outcome = ofCause(Cause.fromReasons(kinds.map((kind) => reasons[kind])))
      const gentlest = ["defect", "Transient", "Requeue", "Permanent"].find((kind) => kinds.includes(kind)) ?? "defect"
      expect(outcome._tag === "Transient" && outcome.defect ? "defect" : outcome._tag).toBe(gentlest)
    }
  )
})
