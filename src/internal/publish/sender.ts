// An application's publishes to one target from one fiber: prepared, traced, counted, and sent or packed.
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Exit from "effect/Exit"
import * as Tracer from "effect/Tracer"
import * as Correlation from "../../Correlation.ts"
import type * as Publisher from "../../Publisher.ts"
import { type Reason, Unencodable } from "../../PublishError.ts"
import { Broker, type Core, CoreId } from "../connection/core.ts"
import { publishSettings } from "../connection/settings.ts"
import { isPackable } from "../packing/packer.ts"
import { describe } from "../telemetry/causes.ts"
import * as Metrics from "../telemetry/metrics.ts"
import { printable } from "../telemetry/printable.ts"
import * as Tracing from "../telemetry/tracing.ts"
import { type AnyOptions, prepare, type Prepared } from "./prepare.ts"
import type { Request, Ticket } from "./request.ts"

interface Meters {
  readonly count: (outcome: string) => Metrics.Handle
  readonly duration: Metrics.Handle
}

const meters = new Map<string, Meters>()

const metersFor = (destination: string, context: Context.Context<never>): Meters => {
  const found = meters.get(destination)
  if (found !== undefined) return found
  const count = Metrics.byOutcome(Metrics.publishes, { destination })
  // A series that is born at 1 hides its first event from a rate.
  for (const outcome of Object.values(outcomes)) count(outcome).updateUnsafe(0, context)
  const made = { count, duration: Metrics.confirmDuration({ destination }) }
  meters.set(destination, made)
  return made
}

const outcomes: Readonly<Record<Reason["_tag"], string>> = {
  NotSent: "not_sent",
  Unencodable: "unencodable",
  Unroutable: "unroutable",
  Refused: "refused",
  OutcomeUnknown: "unknown"
}

export const unencodable = (cause: unknown): Unencodable =>
  new Unencodable({ message: `it cannot be encoded: ${printable(describe(cause).message)}`, cause })

export const destinationOf = (target: { readonly name: string }): string => target.name || "amq.default"

/** Gets the message id with a success. */
export type Answer = (failure: Reason | undefined, messageId: string) => void

export class Sender<A, R> {
  readonly core: Core
  readonly destination: string
  readonly #target: Publisher.Target<A, R>
  readonly #context: Context.Context<never>
  readonly #meters: Meters
  readonly #traced: boolean
  readonly #correlationId: string | undefined

  constructor(target: Publisher.Target<A, R>, context: Context.Context<never>) {
    this.core = Context.getUnsafe(context, Broker)[CoreId]
    this.destination = destinationOf(target)
    this.#target = target
    this.#context = context
    this.#meters = metersFor(this.destination, context)
    this.#traced = Context.getOrUndefined(context, Tracer.ParentSpan) !== undefined || Tracing.isExported(context)
    this.#correlationId = Context.get(context, Correlation.Current)
  }

  /** `encoded` is what the codec made of `value`. There is no ticket for a message that is refused here. */
  send(value: A, encoded: Exit.Exit<Uint8Array, unknown>, options: AnyOptions, answer: Answer): Ticket | undefined {
    const { outbound, packer, runtime, settings } = this.core
    const target = this.#target
    const context = this.#context
    const span = this.#traced
      ? Tracing.start(context, {
          type: "send",
          destination: this.destination,
          link: this.core.publishing,
          parent: Tracing.fromTraceparent(options.headers?.[Tracing.TRACEPARENT])
        })
      : undefined
    const traceparent = span && Tracing.toTraceparent(span)
    const started = runtime.now()

    let prepared: Prepared
    let request: Request
    try {
      if (Exit.isFailure(encoded)) throw Cause.squash(encoded.cause)
      const now = runtime.clock.currentTimeMillisUnsafe()
      prepared = prepare(target, value, encoded.value, options, {
        now,
        traceparent,
        correlationId: this.#correlationId
      })
      request = {
        message: prepared.message,
        topology: prepared.topology,
        settings: publishSettings(options, settings.publish)
      }
    } catch (cause) {
      answer(this.#record(unencodable(cause), span), "")
      return undefined
    }
    if (span !== undefined) Tracing.annotate(span, prepared.message)

    // The callback lives until the confirm, and must not keep a packed message's parts alive for that long.
    const { messageId } = prepared
    const { confirm } = request.settings
    const done = (failure: Reason | undefined): void => {
      if (failure === undefined && confirm)
        this.#meters.duration.updateUnsafe((runtime.now() - started) / 1000, context)
      answer(this.#record(failure, span, confirm), messageId)
    }
    const packing = target._tag === "WorkQueue" ? target.packing : undefined
    if (packing !== undefined && !isPackable(options)) packer.flush()
    const ticket =
      packing !== undefined && isPackable(options)
        ? packer.add(packing, request, traceparent, done)
        : outbound.send(request, done, started)
    if (span === undefined) return ticket
    return {
      cancel: () => {
        ticket.cancel()
        Tracing.end(context, span, Exit.interrupt())
      }
    }
  }

  #record(failure: Reason | undefined, span: Tracer.Span | undefined, confirmed = false): Reason | undefined {
    const outcome = failure === undefined ? (confirmed ? "confirmed" : "sent") : outcomes[failure._tag]
    this.#meters.count(outcome).updateUnsafe(1, this.#context)
    if (span !== undefined) Tracing.end(this.#context, span, failure === undefined ? Exit.void : Exit.fail(failure))
    return failure
  }
}
