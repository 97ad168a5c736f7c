import { describe, expect, it } from "@effect/vitest"
import { Effect, Latch, Layer } from "effect"
import { PrometheusMetrics } from "effect/observability"
import {
  Broker,
  Codec,
  Consumer,
  Exchange,
  Health,
  Permanent,
  Publisher,
  Requeue,
  Transient,
  WorkQueue
} from "effect-rabbitmq"
import { eventually, eventuallyEqual, freshVhost, proxyTo } from "./support/index.ts"
import { parseScrape } from "./support/scrape.ts"
import { consume, inService, withBroker } from "./support/service.ts"

const codec = Codec.text
const Jobs = WorkQueue.make("jobs", { codec, retry: { delays: [20] } })

const scrape = Effect.map(PrometheusMetrics.format(), parseScrape)
const by = (...query) => Effect.map(scrape, (metrics) => metrics.by(...query))
const counted = (name, labels) =>
  Effect.map(by("outcome", name, labels), (all) => Object.fromEntries(Object.entries(all).filter(([, n]) => n > 0)))

describe.concurrent("the Prometheus scrape", () => {
  it.live(
    "counts publishes by outcome, and times those that are confirmed",
    inService(function* () {
      const lonely = Exchange.make("lonely", { type: "fanout", codec })
      yield* Publisher.publishAll(Jobs, ["a", "b"])
      yield* Publisher.publish(Jobs, "c", { confirm: false })
      yield* Effect.flip(Publisher.publish(Jobs, "d", { priority: -1 }))
      yield* Effect.flip(Publisher.publish(lonely, "e"))
      expect(yield* counted("publishes_total", { destination: "jobs" })).toEqual({
        confirmed: 2,
        sent: 1,
        unencodable: 1
      })
      expect(yield* counted("publishes_total", { destination: "lonely" })).toEqual({ unroutable: 1 })
      expect(yield* by("destination", "confirm_duration_seconds_count")).toMatchObject({ jobs: 2 })
    })
  )

  it.live(
    "counts deliveries by outcome, from zero, so that a rate sees the first dead letter",
    inService(function* () {
      let requeued = false
      yield* consume(Jobs, (text) => {
        if (text === "busy" && !requeued) return ((requeued = true), new Requeue())
        return text === "bad" ? new Permanent() : text === "flaky" ? new Transient() : Effect.void
      })
      expect(yield* by("outcome", "deliveries_total", { queue: "jobs" })).toMatchObject({ acked: 0, dead_lettered: 0 })
      yield* Publisher.publishAll(Jobs, ["good", "bad", "flaky", "busy"])
      yield* eventuallyEqual(counted("deliveries_total"), { acked: 2, retried: 1, requeued: 1, dead_lettered: 2 })
      expect(yield* counted("publishes_total")).toEqual({ confirmed: 4 })
    })
  )

  it.live(
    "shows handlers in flight, and their time in seconds in a histogram with one +Inf bucket",
    inService(function* () {
      const gate = yield* Latch.make()
      yield* consume(Jobs, () => Effect.andThen(gate.await, Effect.sleep(30)), { concurrency: 3 })
      const before = performance.now()
      yield* Publisher.publishAll(Jobs, ["a", "b", "c", "d"])
      yield* eventuallyEqual(by("queue", "handlers_in_flight"), { jobs: 3 })
      yield* gate.open
      yield* eventuallyEqual(by("queue", "handler_duration_seconds_count"), { jobs: 4 })

      const metrics = yield* scrape
      expect(metrics.by("queue", "handlers_in_flight")).toEqual({ jobs: 0 })
      const { jobs: sum } = metrics.by("queue", "handler_duration_seconds_sum")
      expect(sum).toBeGreaterThan(4 * 0.025)
      expect(sum).toBeLessThan((4 * (performance.now() - before)) / 1000)
      expect(metrics.by("le", "handler_duration_seconds_bucket")).toMatchObject({ 0.01: 0, 300: 4 })
      for (const name of ["handler_duration_seconds_bucket", "confirm_duration_seconds_bucket"]) {
        const unbounded = metrics.series(name).filter(({ labels }) => !Number.isFinite(Number(labels.le)))
        expect(unbounded).toMatchObject([{ labels: { le: "+Inf" }, value: 4 }])
      }
    })
  )

  it.live(
    "follows the depth of a consumer's queue and DLQ while it runs, and whether it is paused",
    inService(
      function* () {
        yield* Effect.scoped(
          Effect.gen(function* () {
            yield* consume(Jobs, () => new Permanent())
            yield* Consumer.pause(Jobs)
            yield* Publisher.publishAll(Jobs, ["a", "b"])
            yield* eventuallyEqual(by("queue", "queue_depth"), { jobs: 2, jobs_dlq: 0 })
            expect(yield* by("queue", "consumers_paused")).toEqual({ jobs: 1 })
            yield* Consumer.resume(Jobs)
            yield* eventuallyEqual(by("queue", "queue_depth"), { jobs: 0, jobs_dlq: 2 })
            expect(yield* by("queue", "consumers_paused")).toEqual({ jobs: 0 })
          })
        )
        expect(yield* by("queue", "queue_depth")).toEqual({})
      },
      { depthInterval: 50 }
    )
  )

  it.live(
    "follows the connections through an outage, and shows no depth that it cannot know",
    inService(function* (vhost) {
      const proxy = yield* proxyTo(vhost.url)
      const both = (value) => ({ publishing: value, consuming: value })
      yield* Effect.gen(function* () {
        yield* consume(Jobs)
        yield* eventuallyEqual(by("queue", "queue_depth"), { jobs: 0, jobs_dlq: 0 })
        expect(yield* by("role", "connection_up")).toEqual(both(1))
        expect(yield* by("role", "reconnects_total")).toEqual(both(0))

        proxy.refuse()
        proxy.reset()
        yield* eventuallyEqual(by("role", "connection_up"), both(0))
        yield* eventuallyEqual(by("queue", "queue_depth"), {})
        yield* Effect.flip(Publisher.publish(Jobs, "a"))
        expect(yield* counted("publishes_total")).toEqual({ not_sent: 1 })

        proxy.accept()
        yield* eventuallyEqual(by("role", "reconnects_total"), both(1))
        expect(yield* by("role", "connection_up")).toEqual(both(1))
        yield* eventuallyEqual(by("queue", "queue_depth"), { jobs: 0, jobs_dlq: 0 })
      }).pipe(
        withBroker({ url: proxy.url, depthInterval: 50, reconnect: Broker.backoff({ initialDelay: 20, maxDelay: 50 }) })
      )
    })
  )

  it.live(
    "tells two Brokers apart by their names",
    inService(
      function* () {
        const other = yield* Layer.build(Broker.layer({ url: (yield* freshVhost).url, name: "second" }))
        const fill = (texts) => Effect.andThen(Publisher.publishAll(Jobs, texts), Health.depth(Jobs))
        yield* fill(["a"])
        yield* Effect.provide(fill(["a", "b"]), other)
        expect(yield* by("broker", "queue_depth")).toEqual({ first: 1, second: 2 })
        expect(yield* by("broker", "connection_up", { role: "publishing" })).toEqual({ first: 1, second: 1 })
      },
      { name: "first" }
    )
  )

  const broker = 'a"} 1\n# TYPE forged gauge\nforged{a="\\'

  it.live(
    "keeps names with quotes, backslashes and line ends as label text",
    inService(
      function* () {
        const name = 'jobs",outcome="x"} 9 \\n 🐇'
        const queue = WorkQueue.make(name, { codec, retry: { delays: [] } })
        yield* consume(queue)
        yield* Publisher.publish(queue, "a")
        yield* eventually(by("queue", "deliveries_total", { outcome: "acked" }), (acked) => acked[name] === 1)
        expect(yield* by("destination", "publishes_total", { outcome: "confirmed" })).toEqual({ [name]: 1 })
        expect(yield* by("broker", "connection_up")).toEqual({ [broker]: 1 })
      },
      { name: broker }
    )
  )
})
