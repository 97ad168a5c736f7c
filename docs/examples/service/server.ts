// What both processes serve: /health and /metrics, on 127.0.0.1 at PORT.
import { NodeHttpServer } from "@effect/platform-node"
import { Config, Effect, Layer } from "effect"
import { HttpRouter, HttpServerResponse } from "effect/http"
import { PrometheusMetrics } from "effect/observability"
import { Health } from "effect-rabbitmq"
import { createServer } from "node:http"

const health = Effect.map(Health.check, (report) =>
  HttpServerResponse.jsonUnsafe(report, { status: report.healthy ? 200 : 503 })
)

export const Probes = Layer.merge(HttpRouter.add("GET", "/health", health), PrometheusMetrics.layerHttp()).pipe(
  Layer.provide(HttpRouter.disableLogger)
)

export const listenOn = (defaultPort: number) =>
  NodeHttpServer.layerConfig(createServer, {
    host: Config.succeed("127.0.0.1"),
    port: Config.Int("PORT").pipe(Config.withDefault(defaultPort))
  })
