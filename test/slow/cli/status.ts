import { expect, it } from "@effect/vitest"
import { Schema } from "effect"
import { Topology, WorkQueue } from "effect-rabbitmq"
import { bury } from "../../support/deadLetters.ts"
import { eventually } from "../../support/index.ts"
import { consume } from "../../support/service.ts"
import type { InShell } from "./shell.ts"

const names = ({ queues }) => queues.map(({ queue }) => queue)

export const statusTests = (inShell: InShell) => {
  it.live(
    "status shows depths and consumers, and says which retry queues it looked for",
    inShell(function* ({ output, vhost }) {
      yield* consume(WorkQueue.make("mail", { schema: Schema.Number, retry: { delays: ["1 hour"] } }))
      yield* vhost.client.publishAll("mail_retry_1h", [1, 2])
      yield* vhost.client.publish("mail_dlq", 3)
      expect(yield* output("status mail")).toBe(
        [
          "QUEUE          READY  CONSUMERS",
          "mail               0          1",
          "mail_retry_1h      2          0",
          "mail_dlq           1          0",
          "",
          "READY leaves out the messages that consumers hold.",
          "Retry queues looked for: 105 usual delays, 500ms to 720h, and _retry_0 onward.",
          "AMQP cannot list queues. For others, give --delays and --jitter.\n"
        ].join("\n")
      )
    })
  )

  it.live(
    "status finds a ladder given by flags or variables, and an indexed one",
    inShell(function* ({ json }) {
      const [schema, retry] = [Schema.Number, { delays: ["11 seconds"], jitter: 0.2 }]
      const Odd = WorkQueue.make("odd", { schema, retry })
      yield* Topology.declare(Odd, WorkQueue.make("go", { schema, layout: "indexed", exchange: "shop" }))
      const all = Topology.of(Odd)
        .queues.map(({ name }) => name)
        .toSorted()
      const variables = { RABBITMQ_RETRY_DELAYS: "11s", RABBITMQ_RETRY_JITTER: "0.2" }
      expect(names(yield* json("status odd --delays 11s --jitter 0.2")).toSorted()).toEqual(all)
      expect(names(yield* json("status odd", variables)).toSorted()).toEqual(all)
      expect(names(yield* json("status go --delays none"))).toEqual([
        "go",
        "go_retry_0",
        "go_retry_1",
        "go_retry_2",
        "go_dlq"
      ])
    })
  )

  it.live(
    "status exits with 2 above --max-dead, and with 1 if there is no DLQ to check",
    inShell(function* ({ command, error, vhost }) {
      yield* bury(vhost, 3)
      yield* vhost.client.declareQueue("bare")
      expect(yield* command("status jobs --delays none --max-dead 3")).toMatchObject({ code: 0, stderr: "" })
      expect(yield* command("status jobs --delays none --max-dead 2")).toMatchObject({
        code: 2,
        stderr: 'error: "jobs_dlq" holds 3 dead letters, and --max-dead is 2\n'
      })
      expect(yield* error("status bare --max-dead 0")).toContain('There is no queue "bare_dlq"')
    })
  )

  it.live(
    "status --watch gives rates, outlives a lost connection, and ends above --max-dead",
    inShell(function* ({ start, vhost }) {
      const watching = yield* start(
        "exec effect-rabbitmq status jobs --watch --interval 100ms --delays none --max-dead 0 --json"
      )
      const mainRows = () =>
        watching.printed.stdout
          .split("\n")
          .slice(0, -1)
          .map((line) => JSON.parse(line).queues[0])
      yield* watching.shows('"rate":0')
      yield* vhost.closeConnections()
      yield* vhost.client.publish("jobs", 1)
      yield* eventually(mainRows, (rows) => rows.some(({ messages, rate }) => messages === 1 && rate > 0))
      yield* bury(vhost, 1)
      expect((yield* watching.result).code).toBe(2)
    })
  )

  it.live(
    "status --watch redraws a terminal until Ctrl-C",
    inShell(function* ({ inTerminal }) {
      const watching = yield* inTerminal("status jobs --watch --interval 100ms --delays none")
      yield* watching.shows("CHANGE/S")
      yield* eventually(() => watching.printed.stdout.split("\u001b[H\u001b[JAs of").length > 2)
      watching.type("\u0003")
      expect((yield* watching.result).code).toBe(130)
    })
  )
}
