import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { eventually, eventuallyEqual, freshVhost, proxyTo, spawnProgram } from "./support/index.ts"
import { parseScrape } from "./support/scrape.ts"

const startService = Effect.fnUntraced(function* (name, url) {
  const program = yield* spawnProgram(`docs/examples/service/${name}.ts`, { env: { RABBITMQ_URL: url, PORT: "0" } })
  const [origin] = /http:\/\/127\.0\.0\.1:\d+/.exec(yield* program.waitForLine("Listening on", { timeout: "1 minute" }))
  const request = (path, init) =>
    Effect.promise(async () => {
      const response = await fetch(origin + path, init)
      return { status: response.status, text: await response.text() }
    })
  return {
    ...program,
    post: (body, headers) => request("/emails", { method: "POST", body, headers }),
    health: Effect.map(request("/health"), ({ status, text }) => ({ status, ...JSON.parse(text) })),
    metric: (...query) => Effect.map(request("/metrics"), ({ text }) => parseScrape(text).by(...query))
  }
})

const emailTo = (to) => JSON.stringify({ to, subject: "Hello" })

describe.concurrent("the examples", { timeout: 120_000 }, () => {
  it.live("service: a request's id shows in the worker's log, and both processes report on an outage", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const proxy = yield* proxyTo(vhost.url)
      const both = yield* Effect.forEach(["api", "worker"], (name) => startService(name, proxy.url), { concurrency: 2 })
      const [api, worker] = both
      const logged = (id) => Effect.map(worker.waitForLine(id), JSON.parse)
      const healthIs = (status) => Effect.forEach(both, ({ health }) => eventually(health, (h) => h.status === status))

      const accepted = yield* api.post(emailTo("ada@example.com"), { "X-Request-Id": "req-42" })
      expect(accepted.status).toBe(202)
      expect(yield* logged("req-42")).toMatchObject({
        message: "Sent an email",
        annotations: { correlationId: "req-42", messageId: JSON.parse(accepted.text).messageId }
      })
      const { correlationId } = JSON.parse((yield* api.post(emailTo("nobody"))).text)
      expect(yield* logged(correlationId)).toMatchObject({ level: "ERROR", annotations: { correlationId } })
      for (const body of ["{", '{"to":7}']) expect((yield* api.post(body)).status).toBe(400)

      yield* eventuallyEqual(vhost.client.depth("emails_dlq"), 1)
      expect(yield* api.metric("outcome", "publishes_total")).toMatchObject({ confirmed: 2 })
      yield* eventually(worker.metric("outcome", "deliveries_total"), (n) => n.acked === 1 && n.dead_lettered === 1)
      expect(yield* worker.health).toMatchObject({ status: 200, consumers: [{ queue: "emails", consuming: true }] })

      proxy.refuse()
      proxy.reset()
      yield* healthIs(503)
      expect((yield* api.post(emailTo("ada@example.com"))).status).toBe(503)
      proxy.accept()
      yield* healthIs(200)
      yield* api.post(emailTo("ada@example.com"), { "x-correlation-id": "req-43" })
      expect(yield* logged("req-43")).toMatchObject({ message: "Sent an email" })

      for (const { signal } of both) yield* signal("SIGTERM")
      for (const { exit } of both) expect((yield* exit).signal).toBeNull()
      yield* eventuallyEqual(vhost.counts("emails"), { ready: 0, unacked: 0 })
    })
  )

  it.live("orders: a replay reaches the subscriber that failed, and the other sees each event once", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const program = yield* spawnProgram("docs/examples/orders.ts", { env: { RABBITMQ_URL: vhost.url } })
      expect((yield* program.exit).code, program.output()).toBe(0)
      const lines = program.lines()
      const recovery = lines.indexOf("The gateway is back")
      expect(lines.slice(0, recovery).toSorted()).toEqual([
        "audit: order 1 placed",
        "audit: order 1 shipped",
        "audit: order 2 cancelled",
        "dead letter: order.cancelled after 3 attempts: the payment gateway is down",
        "dead letter: order.placed after 3 attempts: the payment gateway is down"
      ])
      expect(lines.slice(recovery + 1).toSorted()).toEqual([
        "Replayed 2 dead letters",
        "billing: order 1 placed",
        "billing: order 2 cancelled"
      ])
      yield* eventually(vhost.queues, (queues) => queues.every(({ ready, unacked }) => ready + unacked === 0))
    })
  )
})
