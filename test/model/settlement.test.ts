import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Arbitrary, Effect, Schedule, Schema } from "effect"
import { pick, roll } from "../../scripts/chaos/workload.ts"
import { fakeTime, play } from "./scenario.ts"

const between = (minimum, maximum) => Arbitrary.schema(Schema.Int.check(Schema.isBetween({ minimum, maximum })))

// The hash evens out Arbitrary's liking for the ends of a range.
const weighted = (weights) => Arbitrary.map(between(0, 100_000), (number) => pick(weights, roll(number)))

const step = Arbitrary.all({
  action: weighted({
    deliver: 26,
    finish: 22,
    finishAll: 6,
    answer: 17,
    wait: 12,
    answerCancels: 5,
    loseChannel: 4,
    loseConnection: 2,
    pause: 4,
    interrupt: 2
  }),
  which: between(0, 11),
  outcomes: Arbitrary.array(weighted({ succeed: 8, transient: 5, permanent: 2, requeue: 2, die: 1 }), {
    minLength: 1,
    maxLength: 3
  }),
  confirmation: weighted({ confirmed: 4, nacked: 1, returned: 1 }),
  /** The next step follows in the same turn of the event loop. */
  hurried: Arbitrary.map(weighted({ no: 3, yes: 1 }), (answer) => answer === "yes")
})

const item = Arbitrary.all({
  key: between(0, 2),
  malformed: Arbitrary.map(weighted({ no: 14, yes: 1 }), (answer) => answer === "yes")
})

const message = Arbitrary.all({
  items: Arbitrary.flatMap(weighted({ 1: 6, 2: 1, 4: 1 }), (size) =>
    Arbitrary.array(item, { minLength: Number(size), maxLength: Number(size) })
  ),
  deliveries: Arbitrary.map(weighted({ 0: 20, 2: 1, 3: 1 }), Number)
})

const scenario = Arbitrary.all({
  type: weighted({ quorum: 3, classic: 1 }),
  concurrency: between(1, 4),
  prefetch: between(1, 8),
  messages: Arbitrary.array(message, { minLength: 8, maxLength: 14 }),
  steps: Arbitrary.array(step, { minLength: 50, maxLength: 70 })
})

const variants = {
  "no optional stage": { eager: true },
  "a handler timeout": { eager: true, options: { timeout: 500 } },
  batches: { options: { size: 3, within: 50 } },
  "order by key": { options: { orderBy: ({ key }) => key } },
  "batches in order by key": { options: { size: 2, within: 50, orderBy: ({ key }) => key } },
  "a breaker": { options: { breaker: { failures: 2, cooldown: 200 } } },
  "a rate limit": { options: { rateLimit: { messages: 1, per: 40 } } },
  "retries in place": { options: { retryInPlace: Schedule.upTo(Schedule.spaced(50), { times: 1 }) } },
  "a single active consumer": { queue: { singleActiveConsumer: true } }
}

/** Without these, a run that broke no rule would show little. */
const mustOccur = [
  "merged ack",
  "settlement out of order",
  "ack of a pack",
  "reject of a message",
  "copy confirmed",
  "copy nacked",
  "copy returned",
  "channel ended with deliveries",
  "handler outlived its channel",
  "handler interrupted",
  "suspect delivered",
  "restart"
]

// For a longer search: MODEL_SEED=7 MODEL_RUNS=2000 npm test -- test/model
const search = {
  seed: Number(process.env.MODEL_SEED ?? 1),
  runs: Number(process.env.MODEL_RUNS ?? 60),
  maxShrinks: 300
}

describe("settlement, in any order of completions, failures, confirms, losses, pauses and stops", () => {
  let realTime
  beforeAll(() => void (realTime = fakeTime()))
  afterAll(() => realTime())

  for (const [name, variant] of Object.entries(variants)) {
    it.live(`settles each delivery once, on its own channel, when it is safe and no later, with ${name}`, () =>
      Effect.gen(function* () {
        const seen = new Set()
        const holds = (one) =>
          Effect.flatMap(
            Effect.promise(() => play(one, variant, (event) => seen.add(event))),
            (breaches) => (breaches.length === 0 ? Effect.succeed(true) : Effect.fail(breaches))
          )
        const result = yield* Arbitrary.checkEffect(scenario, holds, { ...search, seed: `${name} ${search.seed}` })

        expect(Arbitrary.formatCheckFailure(result)).toBeUndefined()
        expect([...seen]).toEqual(expect.arrayContaining(mustOccur))
      })
    )
  }
})
