import { describe, expect, it } from "@effect/vitest"
import { Effect, Latch, Stream } from "effect"
import { PrometheusMetrics } from "effect/observability"
import { Broker, Codec, Consumer, Health, Permanent, Publisher, Topology, Transient, WorkQueue } from "effect-rabbitmq"
import { captureLogs, eventually, eventuallyEqual, privateNode, proxyTo, vhostOn } from "./support/index.ts"
import { parseScrape } from "./support/scrape.ts"
import { consume, inService, withBroker } from "./support/service.ts"

const Jobs = WorkQueue.make("jobs", { codec: Codec.text, retry: { delays: ["1 hour"] } })
const reconnect = Broker.backoff({ initialDelay: 20, maxDelay: 50 })

const when = (condition) => eventually(Health.check, condition, { description: String(condition) })

const watchChanges = Effect.gen(function* () {
  const reports = []
  yield* Effect.forkScoped(Stream.runForEach(Health.changes, (report) => Effect.sync(() => reports.push(report))))
  yield* eventually(() => reports.length > 0)
  return reports
})

describe.concurrent("Health.check", () => {
  it.live(
    "stays true through one outage after another, and never holds the password",
    inService(function* (vhost) {
      const user = yield* vhost.addUser()
      const proxy = yield* proxyTo(user.url)
      yield* Effect.gen(function* () {
        const seen = yield* consume(Jobs, undefined, { consumerTag: "worker" })
        for (const reconnects of [0, 1, 2]) {
          const up = yield* when(({ healthy }) => healthy)
          const connection = { state: "connected", address: new URL(proxy.url).host, error: undefined, reconnects }
          expect(up).toMatchObject({ connected: true, blocked: false, publishing: connection, consuming: connection })
          expect(up.consumers).toMatchObject([{ queue: "jobs", consumerTag: "worker", consuming: true }])
          yield* Publisher.publish(Jobs, "a")
          yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 0 })
          expect(seen).toHaveLength(reconnects + 1)

          proxy.refuse()
          proxy.reset()
          const down = yield* when((now) => now.publishing.error && now.consuming.error && now.consumers[0].lastError)
          expect(down).toMatchObject({
            healthy: false,
            connected: false,
            consuming: { state: "reconnecting", address: undefined },
            consumers: [{ state: "subscribing", consuming: false }]
          })
          expect(JSON.stringify([up, down])).not.toContain(user.password)
          proxy.accept()
        }
      }).pipe(withBroker({ url: proxy.url, reconnect }))
    })
  )

  it.live(
    "says that a consumer whose queue is gone is not consuming, although the connections are up",
    inService(function* (vhost) {
      yield* vhost.client.declareQueue("theirs")
      yield* consume(WorkQueue.external("theirs", { codec: Codec.text, retry: { delays: [] } }))
      yield* vhost.client.deleteQueue("theirs")
      const report = yield* when(({ consumers }) => consumers[0].lastError?.message.includes("no queue 'theirs'"))
      expect(report).toMatchObject({ healthy: false, connected: true, consumers: [{ consuming: false }] })
      yield* vhost.client.declareQueue("theirs")
      yield* when(({ healthy }) => healthy)
      expect(yield* vhost.consumers).toHaveLength(1)
    })
  )

  it.live(
    "says when reconnecting has given up",
    inService(
      function* (vhost) {
        yield* consume(Jobs)
        yield* vhost.closeConnections()
        const report = yield* when(
          ({ consumers, consuming }) => consuming.state === "ended" && consumers[0].state === "failed"
        )
        expect(report.healthy).toBe(false)
        expect(report.consuming.error).toContain("Reconnecting is switched off")
      },
      { reconnect: false }
    )
  )

  it.live(
    "keeps a consumer that has failed for good, until another starts on its queue",
    inService(function* (vhost) {
      yield* vhost.client.declareQueue("jobs")
      yield* Effect.flip(Consumer.run(Jobs, () => Effect.void))
      const failed = { state: "failed", lastError: { message: expect.stringContaining("exists with another") } }
      expect(yield* Health.check).toMatchObject({ healthy: false, connected: true, consumers: [failed] })
      yield* vhost.client.deleteQueue("jobs")
      yield* consume(Jobs)
      expect(yield* Health.check).toMatchObject({ healthy: true, consumers: [{ state: "consuming" }] })
    })
  )

  it.live(
    "names the oldest running handler, and the next when that one ends",
    inService(function* () {
      const gates = { first: yield* Latch.make(), second: yield* Latch.make() }
      yield* consume(Jobs, (text) => gates[text].await, { concurrency: 2 })
      const before = performance.now()
      yield* Publisher.publishAll(Jobs, Object.keys(gates), (messageId) => ({ messageId }))
      const { consumers } = yield* when(({ consumers: [c] }) => c.inFlight === 2 && c.oldestHandler.runningMillis > 50)
      expect(consumers[0].oldestHandler.messageId).toBe("first")
      expect(consumers[0].oldestHandler.runningMillis).toBeLessThanOrEqual(performance.now() - before + 1)
      yield* gates.first.open
      yield* when(({ consumers: [c] }) => c.inFlight === 1 && c.oldestHandler.messageId === "second")
      yield* gates.second.open
      yield* when(({ consumers: [c] }) => c.inFlight === 0 && c.oldestHandler === undefined)
    })
  )

  it.live(
    "keeps a handler's last error on one line, and stays healthy",
    inService(function* () {
      yield* consume(Jobs, () => new Transient({ cause: new RangeError("disk\nfull") }))
      expect((yield* Health.check).consumers[0].lastError).toBeUndefined()
      const before = Date.now()
      yield* Publisher.publish(Jobs, "a")
      const { consumers, healthy } = yield* when((now) => now.consumers[0].lastError)
      expect([healthy, consumers[0].lastError.message]).toEqual([true, "RangeError: disk\\nfull"])
      expect(consumers[0].lastError.at.getTime()).toBeGreaterThanOrEqual(before)
    })
  )

  it.live(
    "is unhealthy while the broker does not take a retry's copy",
    inService(function* (vhost) {
      const queue = { ...Jobs, declare: false }
      yield* Topology.declare(queue)
      yield* vhost.client.deleteQueue("jobs_retry_1h")
      yield* consume(queue, () => new Transient())
      yield* Publisher.publish(queue, "a")
      expect((yield* when(({ healthy }) => !healthy)).consumers).toMatchObject([{ consuming: true, stuck: 1 }])
      yield* Topology.declare(queue)
      yield* when(({ healthy }) => healthy)
      expect(yield* vhost.client.depth("jobs_retry_1h")).toBe(1)
    })
  )

  it.live("says that a resource alarm blocks publishing, as the metric does, while depths can still be read", () =>
    Effect.gen(function* () {
      const node = yield* privateNode()
      const { url } = yield* vhostOn(node)
      const alarm = (raised) => Effect.promise(() => node.admin.setMemoryAlarm(raised))
      const gauge = Effect.map(PrometheusMetrics.format(), (text) => parseScrape(text).by("role", "connection_blocked"))
      yield* Effect.gen(function* () {
        yield* Topology.declare(Jobs)
        yield* alarm(true)
        yield* Effect.forkScoped(Effect.forever(Effect.ignore(Publisher.publish(Jobs, "a"))))
        const report = yield* when(({ blocked }) => blocked)
        expect(report).toMatchObject({ healthy: false, connected: true, publishing: { blockedBy: "low on memory" } })
        expect(yield* gauge).toEqual({ publishing: 1, consuming: 0 })
        expect((yield* Health.deadLetters(Jobs)).messages).toBe(0)
        yield* alarm(false)
        yield* when(({ healthy }) => healthy)
        expect(yield* gauge).toEqual({ publishing: 0, consuming: 0 })
      }).pipe(withBroker({ url }), Effect.provide(captureLogs().layer))
    })
  )
})

describe.concurrent("Health.changes", () => {
  it.live(
    "gives the state now, then a consumer's changes, and nothing for its messages",
    inService(function* () {
      const reports = yield* watchChanges
      const states = () => reports.map(({ consumers }) => consumers[0]?.state ?? "none")
      const reached = (state) => eventually(() => states().at(-1) === state)
      yield* Effect.scoped(
        Effect.gen(function* () {
          const seen = yield* consume(Jobs)
          yield* Publisher.publishAll(Jobs, ["a", "b", "c"])
          yield* eventually(() => seen.length === 3)
          yield* Consumer.pause(Jobs)
          yield* reached("paused")
          expect(reports.at(-1)).toMatchObject({ healthy: true, consumers: [{ pausedBy: "user", consuming: false }] })
          yield* Consumer.resume(Jobs)
          yield* reached("consuming")
        })
      )
      yield* reached("none")
      expect(states().join(" ")).toBe("none subscribing consuming paused subscribing consuming stopping none")
    })
  )

  it.live(
    "shows even a reconnect that succeeds at once",
    inService(function* (vhost) {
      yield* consume(Jobs)
      const reports = yield* watchChanges
      yield* vhost.closeConnections("consuming")
      yield* eventually(() => reports.length > 1 && reports.at(-1).healthy)
      expect(
        reports.map(({ consumers, consuming, healthy }) => [consuming.state, consumers[0].state, healthy])
      ).toEqual([
        ["connected", "consuming", true],
        ["reconnecting", "subscribing", false],
        ["connected", "subscribing", false],
        ["connected", "consuming", true]
      ])
      expect(reports.at(-1).consuming.reconnects).toBe(1)
    })
  )
})

describe.concurrent("the depth checks", () => {
  it.live(
    "hold the DLQ to a threshold, which is 0 by default",
    inService(function* () {
      yield* consume(Jobs, () => new Permanent())
      const found = { queue: "jobs_dlq", consumers: 0, threshold: 0 }
      expect(yield* Health.deadLetters(Jobs)).toEqual({ ...found, messages: 0, healthy: true })
      yield* Publisher.publishAll(Jobs, ["a", "b"])
      yield* eventuallyEqual(Health.deadLetters(Jobs), { ...found, messages: 2, healthy: false })
      expect((yield* Health.deadLetters(Jobs, { threshold: 1 })).healthy).toBe(false)
      expect((yield* Health.deadLetters(Jobs, { threshold: 2 })).healthy).toBe(true)
      expect(yield* Health.depth(Jobs)).toEqual({ queue: "jobs", messages: 0, consumers: 1 })
    })
  )

  it.live(
    "fail for a missing queue or an impossible threshold, and create nothing",
    inService(function* (vhost) {
      expect((yield* Effect.flip(Health.deadLetters(Jobs))).reason._tag).toBe("NotFound")
      expect((yield* Effect.flip(Health.depth("gone"))).message).toContain("no queue 'gone'")
      expect((yield* Effect.flip(Health.deadLetters(Jobs, { threshold: NaN }))).reason.field).toBe("threshold")
      expect(yield* vhost.queues).toEqual([])
      expect((yield* Health.check).healthy).toBe(true)
    })
  )
})
