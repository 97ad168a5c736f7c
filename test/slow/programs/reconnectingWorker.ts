// Runs 20 consumers that each retry every message once, and prints what the process holds whenever it gets SIGUSR2.
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Effect, References, Schedule, Schema } from "effect"
import { Broker, Consumer, Transient, WorkQueue } from "effect-rabbitmq"
import { EventEmitter } from "node:events"
import { queryObjects } from "node:v8"

const count = (constructor) => queryObjects(constructor, { format: "count" })
const Fiber = Effect.runFork(Effect.void).constructor

process.on("warning", ({ message, name }) => name !== "ExperimentalWarning" && console.log(`warning ${message}`))
process.on("SIGUSR2", () => {
  const census = {
    fibers: count(Fiber),
    emitters: count(EventEmitter),
    listeners: process.eventNames().flatMap((name) => process.listeners(name)).length,
    sockets: process.getActiveResourcesInfo().filter((type) => type === "TCPSocketWrap").length,
    heap: process.memoryUsage().heapUsed
  }
  console.log(`census ${JSON.stringify(census)}`)
})

const work = (index) =>
  Consumer.run(
    WorkQueue.make(`jobs${index}`, {
      schema: Schema.String,
      type: "classic",
      retry: { delays: [1] },
      bindings: [{ exchange: "amq.fanout" }]
    }),
    (body, { retryCount }) =>
      retryCount === 0 ? Effect.fail(new Transient()) : Effect.sync(() => console.log(`done ${body} ${index}`))
  )

Effect.all(
  Array.from({ length: 20 }, (_, index) => work(index)),
  { concurrency: "unbounded" }
).pipe(
  Effect.provide(Broker.layer({ url: process.argv[2], reconnect: Schedule.spaced(10) })),
  Effect.provideService(References.MinimumLogLevel, "Error"),
  NodeRuntime.runMain
)
