// An HTTP API that queues work for worker.ts. Start both with RABBITMQ_URL set, then:
//   curl -H 'x-request-id: req-42' -d '{"to":"ada@example.com","subject":"Hello"}' 127.0.0.1:3000/emails
import { NodeRuntime } from "@effect/platform-node"
import { Effect, Layer } from "effect"
import { HttpRouter, HttpServerRequest, HttpServerResponse } from "effect/http"
import { Broker, Correlation, Publisher } from "effect-rabbitmq"
import { Email, Emails } from "./emails.ts"
import { listenOn, Probes } from "./server.ts"

const refuse = (status: number, error: string) => Effect.succeed(HttpServerResponse.jsonUnsafe({ error }, { status }))

const submit = Effect.gen(function* () {
  const email = yield* HttpServerRequest.schemaBodyJson(Email)
  // This returns once the broker holds the message, so a 202 is a promise that can be kept.
  const messageId = yield* Publisher.publish(Emails, email)
  yield* Effect.log("Queued an email")
  return HttpServerResponse.jsonUnsafe({ messageId, correlationId: yield* Correlation.Current }, { status: 202 })
}).pipe(
  Effect.catchTags({
    HttpServerError: () => refuse(400, "The body is not JSON"),
    SchemaError: (error) => refuse(400, error.message),
    PublishError: (error) =>
      Effect.andThen(Effect.logError(error.message), refuse(error.isRetryable ? 503 : 500, "Could not queue the email"))
  })
)

const Submit = HttpRouter.add("POST", "/emails", ({ headers }) =>
  Correlation.withId(submit, Correlation.fromHeaders(headers))
)

HttpRouter.serve(Layer.merge(Submit, Probes)).pipe(
  Layer.provide([listenOn(3000), Broker.layerConfig({ name: "email-api" })]),
  Layer.launch,
  NodeRuntime.runMain
)
