import { expect, it } from "@effect/vitest"
import { Cause, Data, Effect, Schema } from "effect"
import { Failure, Permanent, Transient } from "effect-rabbitmq"
import { printableCause, summarize } from "../../../src/internal/telemetry/causes.ts"

class StorageDown extends Data.TaggedError("StorageDown") {}

const refused = new Error("connect ECONNREFUSED")
const loop = new Error("round")
loop.cause = new Error("and round", { cause: loop })
const mismatch = Effect.runSync(
  Effect.flip(Schema.decodeUnknownEffect(Schema.Struct({ id: Schema.String }))({ id: 1 }))
)

it.each([
  ["Permanent: no such user", new Permanent({ message: "no such user" })],
  ["StorageDown", new Transient({ cause: new StorageDown() })],
  ["StorageDown: connect ECONNREFUSED", new Transient({ cause: new StorageDown({ cause: refused }) })],
  [
    "TypeError: billing: fetch failed: connect ECONNREFUSED",
    new Transient({ message: "billing", cause: new TypeError("fetch failed", { cause: refused }) })
  ],
  [
    "Error: no: connect ECONNREFUSED",
    new Transient({ cause: new Error("no: connect ECONNREFUSED", { cause: refused }) })
  ],
  ["Error: round: and round", new Transient({ cause: loop })],
  ['SchemaError: Expected string at ["id"]', mismatch]
])("a failure is summed up as %j", (summary, error) => expect(summarize(error)).toBe(summary))

it.effect("the summary of a rejected promise says why it was rejected", () =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(Failure.transient(Effect.tryPromise(() => Promise.reject(refused))))
    expect(summarize(error)).toMatch(/^UnknownError: .*connect ECONNREFUSED$/)
  })
)

it("a logged schema mismatch has its path on the same line", () =>
  expect(Cause.pretty(printableCause(Cause.fail(mismatch)))).toContain('Expected string at ["id"]'))
