import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Latch } from "effect"
import { Publisher } from "effect-rabbitmq"
import { startNode } from "../../../scripts/rabbitmq/launch.ts"
import { eventually, eventuallyEqual, proxyTo, vhostOn } from "../../support/index.ts"
import { emptied, failOnce, jobs, numbered, startService, stored } from "../../support/failureRig.ts"

// Longer than the library takes to give up both a channel and its connection.
const LONG_SILENCE = "16 seconds"

let node
beforeAll(async () => {
  node = await startNode()
})
afterAll(() => node?.dispose())

/** A service whose channel for `jobs` is open, with that queue empty. */
const startWith = Effect.fnUntraced(function* (settings) {
  const vhost = yield* vhostOn(node)
  const proxy = yield* proxyTo(vhost.url)
  const service = yield* startService({ url: proxy.url, ...settings })
  const publish = (body, options = {}, queue = jobs()) =>
    service.run(
      Effect.match(Publisher.publish(queue, body, options), {
        onSuccess: () => "ok",
        onFailure: ({ reason }) => reason._tag
      })
    )
  yield* publish("first")
  yield* stored(vhost)
  return {
    vhost,
    proxy,
    service,
    publish,
    publishEach: (bodies, options) =>
      Effect.forEach(bodies, (body) => publish(body, options), { concurrency: "unbounded" }),
    setSuspended: (suspended) => Effect.promise(() => node.admin.setChannelsSuspended(vhost.name, suspended)),
    replaced: () => service.logs.at("WARN").flatMap((line) => /has stopped (confirming|reading)/.exec(line)?.[1] ?? []),
    reconnects: Effect.map(service.health, ({ publishing }) => publishing.reconnects)
  }
})

const start = startWith({})

describe.concurrent("a channel that the broker stops reading", () => {
  it.live("is replaced, and a publish that was held back goes out once on the new one", () =>
    Effect.gen(function* () {
      const { publish, reconnects, replaced, setSuspended, vhost } = yield* start
      yield* setSuspended(true)
      expect(yield* publish("unanswered", { timeout: "7 seconds" })).toBe("OutcomeUnknown")
      expect(yield* publish("held", { timeout: "30 seconds" })).toBe("ok")
      expect(yield* stored(vhost)).toEqual(["held"])

      yield* Effect.sleep("7 seconds")
      expect([replaced(), yield* reconnects]).toEqual([["confirming"], 0])
      yield* setSuspended(false)
      yield* eventually(vhost.channels, (all) => all.filter(({ confirm }) => confirm).length === 1)
      expect(yield* publish("last")).toBe("ok")
      // The broker may keep or drop an unconfirmed message whose channel closes right behind it.
      expect((yield* stored(vhost)).filter((body) => body !== "unanswered")).toEqual(["last"])
    })
  )

  it.live("takes its connection with it once that is held up too, and other queues get their messages", () =>
    Effect.gen(function* () {
      const { publish, publishEach, reconnects, replaced, setSuspended, vhost } = yield* start
      yield* setSuspended(true)
      const outcomes = yield* publishEach(numbered("unanswered", 1000), { timeout: "3 seconds" })
      expect(new Set(outcomes)).toEqual(new Set(["OutcomeUnknown"]))
      expect(yield* publish("job", { timeout: "40 seconds", whenDisconnected: "wait" }, jobs({}, "other"))).toBe("ok")
      expect(yield* vhost.counts("other")).toEqual({ ready: 1, unacked: 0 })
      expect([replaced(), yield* reconnects]).toEqual([["confirming", "reading"], 1])
      expect(yield* publish("later")).toBe("ok")
    })
  )

  it.live("is kept while its publishes are within their deadlines", () =>
    Effect.gen(function* () {
      const { publishEach, reconnects, replaced, setSuspended, vhost } = yield* start
      const bodies = numbered("patient", 1000)
      yield* setSuspended(true)
      const pending = yield* Effect.forkChild(publishEach(bodies, { timeout: "1 minute" }))
      yield* Effect.sleep(LONG_SILENCE)
      yield* setSuspended(false)
      expect(new Set(yield* Fiber.join(pending))).toEqual(new Set(["ok"]))
      expect([replaced(), yield* reconnects]).toEqual([[], 0])
      expect(yield* stored(vhost)).toEqual(bodies)
    })
  )

  it.live("holds up a retry only until the copy's deadline, with the original unacked", () =>
    Effect.gen(function* () {
      const { publish, replaced, service, setSuspended, vhost } = yield* start
      const gate = Latch.makeUnsafe()
      yield* publish("flaky")
      yield* setSuspended(true)
      const worker = yield* service.consume(jobs(), (...call) => Effect.andThen(gate.await, failOnce(...call)))
      yield* worker.called(1)
      yield* gate.open
      yield* Effect.sleep(LONG_SILENCE)
      expect(yield* vhost.counts("jobs")).toEqual({ ready: 0, unacked: 1 })
      yield* worker.called(2)
      yield* emptied(vhost)
      expect([worker.calls.map(({ retryCount }) => retryCount), replaced()]).toEqual([[0, 1], ["confirming"]])
    })
  )
})

describe.concurrent("a connection that opens no channel for a while", () => {
  const holdUp = Effect.fnUntraced(function* ({ proxy, publish, reconnects, replaced }, body) {
    proxy.stall("client")
    expect(yield* publish(body, { confirm: false, timeout: "1 second" })).toBe("ok")
    yield* Effect.sleep(LONG_SILENCE)
    proxy.resume()
    expect(yield* publish("later")).toBe("ok")
    expect([replaced(), yield* reconnects]).toEqual([["confirming"], 0])
  })

  it.live("is kept while a large body may still be on its way", () =>
    Effect.flatMap(start, (rig) => holdUp(rig, "x".repeat(2_000_000)))
  )

  it.live("is kept if it would not reconnect", () =>
    Effect.flatMap(startWith({ reconnect: false }), (rig) => holdUp(rig, "small"))
  )

  it.live("is kept while other channels get confirms", () =>
    Effect.gen(function* () {
      const { proxy, publish, reconnects, replaced, setSuspended } = yield* start
      yield* setSuspended(true)
      const other = publish("job", {}, jobs({}, "other"))
      expect(yield* other).toBe("ok")
      proxy.intercept(({ method }) => (method === "channel.open" ? "drop" : "pass"))
      expect(yield* publish("unanswered", { timeout: "1 second" })).toBe("OutcomeUnknown")
      const outcomes = yield* Effect.replicateEffect(Effect.delay(other, "1 second"), 16)
      expect([new Set(outcomes), replaced(), yield* reconnects]).toEqual([new Set(["ok"]), ["confirming"], 0])
    })
  )
})

describe("a channel whose confirms are only slow", () => {
  const setQueueSuspended = ({ name }, Suspended) =>
    Effect.promise(() =>
      node.admin.evaluate(
        `{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, <<"jobs">>)),
         Pid = amqqueue:get_pid(Queue),
         case Suspended of true -> sys:suspend(Pid); false -> sys:resume(Pid) end`,
        { Vhost: name, Suspended }
      )
    )

  it.live("goes on serving its other queues while one does not answer", () =>
    Effect.gen(function* () {
      const { publish, reconnects, replaced, vhost } = yield* start
      yield* setQueueSuspended(vhost, true)
      expect(yield* publish("unanswered", { timeout: "1 second" })).toBe("OutcomeUnknown")
      yield* Effect.sleep(LONG_SILENCE)
      expect(yield* publish("letter", { to: "deadLetters" })).toBe("ok")
      expect([replaced(), yield* reconnects]).toEqual([[], 0])
      yield* setQueueSuspended(vhost, false)
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 1, unacked: 0 })
    })
  )

  it.live("is kept through a memory alarm", () =>
    Effect.gen(function* () {
      const { publish, reconnects, replaced, service, vhost } = yield* start
      yield* Effect.promise(() => node.admin.setMemoryAlarm(true))
      expect(yield* publish("blocked", { timeout: "1 second" })).toBe("OutcomeUnknown")
      yield* Effect.sleep(LONG_SILENCE)
      yield* Effect.promise(() => node.admin.setMemoryAlarm(false))
      yield* service.healthy
      expect(yield* publish("later")).toBe("ok")
      expect([replaced(), yield* reconnects]).toEqual([[], 0])
      expect(yield* stored(vhost)).toEqual(["blocked", "later"])
    })
  )
})

describe("a process that is busy for longer than the wait for a new channel", () => {
  it.live("keeps its connection", () =>
    Effect.gen(function* () {
      const { publish, reconnects, replaced } = yield* startWith({ maxUnconfirmed: 2 })
      const begin = (body) => Effect.forkChild(publish(body, { timeout: "1 minute" }), { startImmediately: true })
      const [first, second, waiting] = yield* Effect.forEach(["first", "second", "waiting"], begin)
      for (const fiber of [first, second]) fiber.interruptUnsafe()
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5500)
      expect([yield* Fiber.join(waiting), replaced(), yield* reconnects]).toEqual(["ok", [], 0])
    })
  )
})
