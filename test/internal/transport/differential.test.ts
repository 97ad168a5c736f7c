// Plays one seeded sequence of operations on both transports in step. The in-memory broker says what each operation
// leads to, and RabbitMQ has to arrive at the same.
import { describe, expect, it } from "@effect/vitest"
import { Effect, Random } from "effect"
import * as Table from "../../../src/internal/format/table.ts"
import { eventuallyEqual } from "../../support/index.ts"
import { headersOf, textOf, transports } from "../../support/transports.ts"

const toDead = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" }
const queues = {
  plain: toDead,
  drops: { ...toDead, "x-max-length": 3 },
  refuses: { "x-max-length": 3, "x-overflow": "reject-publish" },
  ranked: { ...toDead, "x-max-priority": 3 },
  counted: { ...toDead, "x-queue-type": "quorum", "x-delivery-limit": 1 },
  dead: {}
}
const names = Object.keys(queues)
const sources = names.filter((name) => name !== "dead")
const exchanges = ["amq.direct", "amq.topic", "amq.fanout", "amq.headers"]
const keys = ["a", "a.b", "b.b", "a.b.c"]

const seen = (message) => {
  const headers = headersOf(message)
  const deaths = (headers["x-death"] ?? []).map(({ count, queue, reason }) => `${reason} ${count} in ${queue}`)
  const { exchange, redelivered, routingKey } = message
  const count = deaths.length === 0 ? headers["x-delivery-count"] : undefined
  return JSON.stringify([textOf(message), exchange, routingKey, redelivered, count, headers.colour, deaths])
}

/** Takes the messages at the head of a queue on a channel of its own, settles them, and closes that channel. */
const take = Effect.fnUntraced(function* (side, queue, verdicts) {
  const taker = yield* side.open
  const received = yield* taker.consume(queue, verdicts.length)
  // Polling would spend most of the test's time asleep.
  while (received.length < verdicts.length) yield* taker.depth(queue)
  yield* taker.channel.cancel(queue)
  for (const [index, verdict] of verdicts.entries()) if (verdict !== "leave") taker.settle(verdict, index + 1)
  yield* taker.channel.close
  return received.map(seen)
})

const nextOperation = Effect.fnUntraced(function* (step, depths) {
  const roll = yield* Random.next
  const queue = yield* Random.choice(sources)
  const exchange = yield* Random.choice(exchanges)
  const colour = yield* Random.choice(["red", "blue"])
  if (roll < 0.12) {
    const routingKey = yield* Random.choice([...keys, "a.*", "#.b", "#"])
    const binding = { exchange, queue, routingKey, arguments: exchange === "amq.headers" ? { colour } : {} }
    return (side) => side.declare({ bindings: [binding] })
  }
  if (roll < 0.14) return (side) => side.channel.purge(queue)
  if (roll < 0.65 || depths[queue] === 0) {
    const properties = { headers: Table.encode({ colour }), priority: yield* Random.nextIntBetween(0, 4) }
    const route = (yield* Random.nextBoolean) ? ["", queue] : [exchange, yield* Random.choice(keys)]
    return (side) => side.publish(route[1], `m${step}`, { exchange: route[0], properties })
  }
  // A quorum queue does not keep the order of several messages that are put back.
  const count = queue === "counted" ? 1 : yield* Random.nextIntBetween(1, Math.min(depths[queue], 3))
  const verdicts = yield* Effect.replicateEffect(Random.choice(["ack", "reject", "requeue", "leave"]), count)
  return (side) => take(side, queue, verdicts)
})

const sideOf = Effect.fnUntraced(function* (transport) {
  const client = yield* transport
  const main = yield* client.open
  for (const name of names) yield* main.declare({ queues: [{ name, arguments: queues[name] }] })
  return { ...client, ...main, depths: Effect.all(Object.fromEntries(names.map((name) => [name, main.depth(name)]))) }
})

describe.concurrent("the in-memory broker and RabbitMQ", () => {
  it.live.each([1, 2, 3])("answer random operations alike, and are left with the same messages (seed %i)", (seed) =>
    Effect.gen(function* () {
      const [memory, real] = [yield* sideOf(transports.memory), yield* sideOf(transports.RabbitMQ)]
      let depths = yield* memory.depths
      for (let step = 0; step < 150; step++) {
        const operation = yield* nextOperation(step, depths)
        expect(yield* operation(real), `step ${step}`).toEqual(yield* operation(memory))
        depths = yield* memory.depths
        yield* eventuallyEqual(real.depths, depths)
      }
      expect(depths.dead).toBeGreaterThan(5)
      for (const name of names.filter((queue) => depths[queue] > 0)) {
        const [left, right] = yield* Effect.forEach([real, memory], (side) =>
          take(side, name, Array(depths[name]).fill("ack"))
        )
        // Two queues that overflow at one publish race each other to the dead-letter queue.
        expect(name === "dead" ? left.toSorted() : left).toEqual(name === "dead" ? right.toSorted() : right)
      }
    }).pipe(Random.withSeed(seed))
  )
})
