// Spans by the OpenTelemetry messaging conventions, and the W3C traceparent that joins them.
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as References from "effect/References"
import * as Tracer from "effect/Tracer"
import type { Link } from "../connection/link.ts"
import type { Envelope } from "../transport/transport.ts"
import { describe } from "./causes.ts"

export const TRACEPARENT = "traceparent"

/** Without a tracer of the user's own, a span is worth making only to carry on a trace that has begun. */
export const isExported = (context: Context.Context<never>): boolean =>
  Context.get(context, Tracer.Tracer) !== Tracer.nativeTracer

const FORMAT = /^(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(?:-|$)/

export const fromTraceparent = (header: unknown): Tracer.ExternalSpan | undefined => {
  if (typeof header !== "string") return undefined
  const [, traceId, spanId, flags] = FORMAT.exec(header.trim().toLowerCase()) ?? []
  if (traceId === undefined || spanId === undefined || flags === undefined) return undefined
  return Tracer.externalSpan({ traceId, spanId, sampled: (Number.parseInt(flags, 16) & 1) === 1 })
}

export const toTraceparent = (span: Tracer.AnySpan): string =>
  `00-${span.traceId}-${span.spanId}-${span.sampled ? "01" : "00"}`

export interface Operation {
  readonly type: "send" | "process"
  /** The name of the definition. It names the span, because a routing key can hold an id. */
  readonly destination: string
  readonly link?: Link | undefined
  readonly attributes?: Readonly<Record<string, unknown>> | undefined
  /** The span in the message's own traceparent. It is the parent, unless the context has one. */
  readonly parent?: Tracer.AnySpan | undefined
  readonly links?: ReadonlyArray<Tracer.SpanLink> | undefined
}

const serverOf = (link: Link | undefined): Readonly<Record<string, unknown>> | undefined => {
  if (link?.state._tag !== "Up") return undefined
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(link.state.address) ?? []
  return { "server.address": host, "server.port": Number(port) }
}

/** Gives no span where tracing is switched off, or where the tracer throws: a message does not fail for that. */
export const start = (context: Context.Context<never>, operation: Operation): Tracer.Span | undefined => {
  if (!Context.get(context, References.TracerEnabled)) return undefined
  const { destination, parent, type } = operation
  const options: Tracer.SpanOptionsNoTrace = {
    kind: type === "send" ? "producer" : "consumer",
    parent: Context.getOrUndefined(context, Tracer.ParentSpan) ?? parent,
    links: parent === undefined ? operation.links : [{ span: parent, attributes: {} }],
    attributes: {
      "messaging.system": "rabbitmq",
      "messaging.operation.type": type,
      "messaging.operation.name": type,
      "messaging.destination.template": destination,
      "messaging.destination.name": destination,
      ...serverOf(operation.link),
      ...operation.attributes
    }
  }
  const made = Effect.runForkWith(context)(Effect.makeSpan(`${type} ${destination}`, options)).pollUnsafe()
  return made !== undefined && Exit.isSuccess(made) ? made.value : undefined
}

const safely = (call: () => void): void => {
  try {
    call()
  } catch {
    // As in start.
  }
}

export const end = (context: Context.Context<never>, span: Tracer.Span, exit: Exit.Exit<unknown, unknown>): void =>
  safely(() => {
    const timed = Context.get(context, References.TracerTimingEnabled)
    if (Exit.isFailure(exit)) span.attribute("error.type", describe(exit.cause).tag)
    span.end(timed ? Context.get(context, Clock.Clock).currentTimeNanosUnsafe() : 0n, exit)
  })

const destinationName = ({ exchange, routingKey }: Envelope, queue: string | undefined): string =>
  [exchange, routingKey, queue !== routingKey && queue].filter(Boolean).join(":") || "amq.default"

/** `queue` is the one that the message was consumed from. */
export const annotate = (span: Tracer.Span, message: Envelope, queue?: string): void =>
  safely(() => {
    const { body, properties, routingKey } = message
    const { correlationId, messageId } = properties
    span.attribute("messaging.destination.name", destinationName(message, queue))
    if (routingKey !== "") span.attribute("messaging.rabbitmq.destination.routing_key", routingKey)
    if (messageId !== undefined) span.attribute("messaging.message.id", messageId)
    if (correlationId !== undefined) span.attribute("messaging.message.conversation_id", correlationId)
    span.attribute("messaging.message.body.size", body.length)
  })
