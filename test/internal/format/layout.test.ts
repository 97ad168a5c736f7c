import { describe, expect } from "@effect/vitest"
import { Arbitrary } from "effect"
import { Codec, Topology, WorkQueue } from "effect-rabbitmq"
import { layoutOf } from "../../../src/internal/format/layout.ts"
import { among, anyOf, listOf, property, whole } from "../../support/property.ts"

const retry = Arbitrary.all({
  delays: listOf(anyOf(whole(0, 2 ** 32 - 1), among(1000, 60_000)), 4),
  jitter: among(0, 0.2, 1)
})
const options = Arbitrary.all({
  type: among("quorum", "classic"),
  deadLetter: among(undefined, "annotated", "policy"),
  retry
})
const name = among("Q", "é".repeat(118))
const define = (name, options) => WorkQueue.make(name, { codec: Codec.text, ...options })

/** The queues that a message on this route reaches. */
const reached = (topology, { exchange, routingKey }) =>
  topology.bindings
    .filter((binding) => binding.exchange === exchange && binding.routingKey === routingKey)
    .map((binding) => topology.queues.find((queue) => queue.name === binding.queue))

const onward = ({ arguments: table }) => ({
  exchange: table["x-dead-letter-exchange"],
  routingKey: table["x-dead-letter-routing-key"]
})

describe("a layout", () => {
  property("names each thing once, after its queue, in 255 bytes", { name, options }, ({ name, options }) => {
    const { exchanges, queues } = Topology.of(define(name, options))
    const names = [...exchanges, ...queues].map((thing) => thing.name)
    expect(new Set(names).size).toBe(names.length)
    expect(names.filter((own) => !own.startsWith(name) || Buffer.byteLength(own) > 255)).toEqual([])
  })

  property(
    "takes a retry through one queue, for its step's delay less jitter, and home",
    { options, step: whole(0, 6), percent: whole(0, 99) },
    ({ options, percent, step }) => {
      const { delays, jitter } = options.retry
      if (delays.length === 0) return
      const layout = layoutOf(define("Q", options))
      const [waiting, ...others] = reached(layout.topology, layout.retry(step, percent / 100))
      const delay = delays[step] ?? delays.at(-1)
      expect(others).toEqual([])
      expect(waiting.arguments["x-message-ttl"]).toBeLessThanOrEqual(delay)
      expect(waiting.arguments["x-message-ttl"]).toBeGreaterThanOrEqual(Math.floor(delay * (1 - jitter)))
      expect(waiting.arguments).not.toHaveProperty("x-expires")
      expect(reached(layout.topology, onward(waiting))).toMatchObject([{ name: "Q" }])
    }
  )

  property("takes a nack and a dead-letter copy to the same queue", { options }, ({ options }) => {
    const { deadLetters, safeToReject, topology } = layoutOf(define("Q", options))
    const policy = options.deadLetter === "policy"
    expect(safeToReject).toBe(policy || options.type === "quorum")
    for (const route of [onward(topology.queues[0]), deadLetters ?? {}]) {
      expect(reached(topology, route)).toMatchObject(policy ? [] : [{ name: "Q_dlq" }])
    }
  })

  property(
    "conflicts with no other ladder, and no run-time delay, of the same queue",
    { options, retry, delay: whole(0, 100_000) },
    ({ delay, options, retry }) => {
      const next = Topology.withDelays(define("Q", { ...options, retry }), [delay])
      const names = Topology.of(define("Q", options), next).queues.map((queue) => queue.name)
      expect(new Set(names).size).toBe(names.length)
    }
  )
})
