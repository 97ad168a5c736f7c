// The worker behind api.ts. Each of its log lines about an email carries the id of the request that queued it.
import { NodeRuntime } from "@effect/platform-node"
import { Effect, Layer, Logger } from "effect"
import { HttpRouter } from "effect/http"
import { Broker, Consumer, Permanent } from "effect-rabbitmq"
import { type Email, Emails } from "./emails.ts"
import { listenOn, Probes } from "./server.ts"

// Stands in for the real work.
const send = ({ to }: typeof Email.Type) =>
  to.includes("@") ? Effect.log("Sent an email") : Effect.fail(new Permanent({ message: "not an address" }))

const Worker = Consumer.layer(Emails, send, { concurrency: 8, timeout: "30 seconds" }).pipe(
  // The server starts first and stops last, so /health answers during the drain.
  Layer.provide(HttpRouter.serve(Probes)),
  Layer.provide([listenOn(3001), Broker.layerConfig({ name: "email-worker" })]),
  Layer.provide(Logger.layer([Logger.consoleJson]))
)

Consumer.awaitFailure.pipe(Effect.provide(Worker), NodeRuntime.runMain)
