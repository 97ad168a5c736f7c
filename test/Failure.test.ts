import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit } from "effect"
import { Failure, Permanent, Requeue, Transient } from "effect-rabbitmq"

const classify = (combinator, error) => Effect.runSync(Effect.flip(combinator(Effect.fail(error))))
const isDeclined = (error) => error === "declined"

const cases = [
  ["transient", Failure.transient, "down", Transient],
  ["permanent", Failure.permanent, "down", Permanent],
  ["permanentIf", Failure.permanentIf(isDeclined), "declined", Permanent],
  ["permanentIf", (self) => Failure.permanentIf(self, isDeclined), "down", Transient],
  ["byRetryable", Failure.byRetryable, { isRetryable: true }, Transient],
  ["byRetryable", Failure.byRetryable, { isRetryable: false }, Permanent]
]

describe.each(cases)("Failure.%s (%#)", (_, combinator, error, Class) => {
  it(`makes ${JSON.stringify(error)} the cause of a ${Class.name}`, () => {
    expect(classify(combinator, error)).toBeInstanceOf(Class)
    expect(classify(combinator, error).cause).toBe(error)
  })

  it("leaves successes, defects and classified errors alone", () => {
    for (const exit of [Exit.succeed(1), Exit.die("boom")]) expect(Effect.runSyncExit(combinator(exit))).toEqual(exit)
    for (const failure of [new Permanent(), new Transient(), new Requeue()]) {
      expect(classify(combinator, failure)).toBe(failure)
    }
  })
})

describe.each([Permanent, Transient, Requeue])("%o", (Class) => {
  it("carries a message and a cause, and leaves the stack traces of other errors alone", () => {
    const limit = Error.stackTraceLimit
    const failure = new Class({ message: "why", cause: 1 })
    expect([failure._tag, failure.message, failure.cause]).toEqual([Class.name, "why", 1])
    expect(Error.stackTraceLimit).toBe(limit)
  })

  it("is known by isFailure, unlike another error with its tag", () => {
    expect([new Class(), { _tag: Class.name }].map(Failure.isFailure)).toEqual([true, false])
  })
})
