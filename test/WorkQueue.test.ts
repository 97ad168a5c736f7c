import { describe, expect, it } from "@effect/vitest"
import { Duration, Schema } from "effect"
import { BrokerError, Codec, WorkQueue } from "effect-rabbitmq"

const make = ({ name = "jobs", ...options } = {}) => WorkQueue.make(name, { schema: Schema.String, ...options })

const subscriber = { bindings: [{ exchange: "orders", keys: ["order.*"] }] }

describe("WorkQueue.make", () => {
  it("defaults to a quorum queue with retries after 10 s, 1 min and 10 min, and no jitter", () => {
    expect(make()).toMatchObject({
      type: "quorum",
      retry: { delays: [10_000, 60_000, 600_000], maxRetries: 3, jitter: 0 },
      maxBodySize: 16 * 1024 * 1024,
      packing: undefined
    })
  })

  it("reads a delay in any form, and rounds it up to a millisecond", () => {
    const delays = ["1 minute", "60 seconds", 60_000, Duration.minutes(1), { minutes: 1 }, "1.5 seconds", 0.2]
    expect(make({ retry: { delays } }).retry.delays).toEqual([60_000, 60_000, 60_000, 60_000, 60_000, 1500, 1])
  })

  it("takes a name of 236 bytes, which leaves room for any suffix", () => {
    expect(make({ name: "é".repeat(118) }).name).toHaveLength(118)
  })

  it.each([
    { ...subscriber, deadLetter: { exchange: "orders", routingKey: "dead.order" } },
    { deadLetter: { queue: "jobs_retry_exhausted" } },
    { deadLetter: { exchange: "", queue: "failed" } }
  ])("takes a dead-letter route that does not lead back: %j", (options) => {
    expect(make(options).deadLetter).toEqual(options.deadLetter)
  })

  it.each([
    ["name", { name: "" }],
    ["name", { name: "jobs\n" }],
    ["name", { name: "amq.jobs" }],
    ["name", { name: `${"é".repeat(118)}x` }],
    ["schema", { schema: undefined }],
    ["schema", { schema: { parse: JSON.parse } }],
    ["schema", { codec: Codec.text }],
    ["codec", { schema: undefined, codec: Schema.String }],
    ["retry.delays", { retry: { delays: "10 seconds" } }],
    ["retry.delays", { retry: { delays: Array(101).fill(1) } }],
    ["retry.delays[1]", { retry: { delays: [1, -1] } }],
    ["retry.delays[0]", { retry: { delays: [-0.5] } }],
    ["retry.delays[0]", { retry: { delays: ["-5 seconds"] } }],
    ["retry.delays[0]", { retry: { delays: ["soon"] } }],
    ["retry.delays[0]", { retry: { delays: [NaN] } }],
    ["retry.delays[0]", { retry: { delays: [Infinity] } }],
    ["retry.delays[0]", { retry: { delays: [{ minute: 5 }] } }],
    ["retry.delays[0]", { retry: { delays: [{ seconds: NaN }] } }],
    ["retry.delays[0]", { retry: { delays: [new Date()] } }],
    ["retry.delays[0]", { retry: { delays: [undefined] } }],
    ["retry.delays[0]", { retry: { delays: ["50 days"] } }],
    ["retry.maxRetries", { retry: { maxRetries: -1 } }],
    ["retry.maxRetries", { retry: { maxRetries: 1.5 } }],
    ["retry.maxRetries", { retry: { delays: [], maxRetries: 1 } }],
    ["retry.jitter", { retry: { jitter: 1.01 } }],
    ["retry.jitter", { retry: { jitter: -0.1 } }],
    ["retry.jitter", { retry: { jitter: NaN } }],
    ["type", { type: "stream" }],
    ["deadLetter", { deadLetter: "none" }],
    ["deadLetter.queue", { deadLetter: { queue: "jobs" } }],
    ["deadLetter.queue", { deadLetter: { queue: "jobs_retry_10s" } }],
    ["deadLetter.policy", { deadLetter: { policy: true, annotated: true } }],
    ["deadLetter.routingKey", { deadLetter: { routingKey: "dead" } }],
    ["deadLetter.routingKey", { deadLetter: { exchange: "jobs_routes", routingKey: "jobs" } }],
    ["deadLetter.routingKey", { deadLetter: { exchange: "", routingKey: "jobs_retry_1m" } }],
    ["deadLetter.routingKey", { deadLetter: { exchange: "", routingKey: "failed" } }],
    ["deadLetter.routingKey", { bindings: [{ exchange: "all" }], deadLetter: { exchange: "all" } }],
    ["deadLetter.routingKey", { ...subscriber, deadLetter: { exchange: "orders", routingKey: "order.dead" } }],
    ["exchange", { layout: "indexed" }],
    ['arguments["x-overflow"]', { arguments: { "x-overflow": "drop-head" } }],
    ['arguments["x-delivery-limit"]', { arguments: { "x-delivery-limit": 3 } }],
    ['arguments["x-queue-type"]', { arguments: { "x-queue-type": "classic" } }],
    ['arguments["x-max-priority"]', { arguments: { "x-max-priority": 5 } }],
    ["maxBodySize", { maxBodySize: 0 }]
  ])("refuses an impossible %s, and names it (%#)", (field, options) => {
    expect(() => make(options)).toThrow(BrokerError.InvalidOption)
    expect(() => make(options)).toThrow(`Invalid ${field}: `)
  })
})
