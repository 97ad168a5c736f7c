// Finds the way to one queue and no other, knowing only its name and declaring nothing.
import * as Effect from "effect/Effect"
import { type Reason, Unroutable } from "../../PublishError.ts"
import type { PublishSettings } from "../connection/settings.ts"
import type { Route } from "../format/layout.ts"
import { isShortString } from "../format/limits.ts"
import type { Outbound } from "../publish/outbound.ts"
import type { Done, Request, Ticket } from "../publish/request.ts"
import { briefly } from "../runtime/grace.ts"
import type { Watch } from "../runtime/watch.ts"
import { printable } from "../telemetry/printable.ts"
import type { Outgoing } from "../transport/transport.ts"

const settings: PublishSettings = { confirm: true, timeout: 30_000, waitForConnection: false }

const requestOf = (message: Outgoing): Request => ({ message, topology: undefined, settings })

const LAST_CONFIRMS_MILLIS = 10_000

export interface Parcel {
  readonly queue: string
  /** The work queue that it belongs to, if it is not one itself. */
  readonly owner?: string | undefined
  readonly messageFor: (route: Route) => Outgoing
  readonly done: Done
}

/** The library's own exchange comes first: the default one needs permission to write to every queue. */
const routesTo = ({ queue, owner = queue }: Parcel): Array<Route> =>
  [`${owner}_routes`, ""]
    .filter(isShortString)
    .map((exchange) => ({ exchange, routingKey: queue, topology: undefined }))

const leadsNowhere = (reason: Reason): boolean =>
  reason._tag === "Unroutable" ||
  (reason._tag === "Refused" && ["NotFound", "AccessRefused"].includes(reason.cause?.reason._tag ?? ""))

export class Courier {
  /** Sent and not answered. */
  pending = 0
  readonly #outbound: Outbound
  readonly #watch: Watch
  /** For each queue the route that worked, or why none did. */
  readonly #ways = new Map<string, Route | Reason>()
  /** Those that wait while the first message for their queue tries the routes. */
  readonly #waiting = new Map<string, Array<Parcel>>()
  readonly #tickets = new Map<Parcel, Ticket | undefined>()

  constructor(outbound: Outbound, watch: Watch) {
    this.#outbound = outbound
    this.#watch = watch
  }

  send(parcel: Parcel): void {
    this.pending++
    this.#dispatch(parcel)
  }

  /** Gives the last confirms some time, and then makes sure that nothing more is sent. */
  get close(): Effect.Effect<void> {
    const answered = this.#watch.until(() => this.pending === 0)
    return Effect.map(briefly(answered, LAST_CONFIRMS_MILLIS), () => {
      for (const ticket of [...this.#tickets.values()].toReversed()) ticket?.cancel()
    })
  }

  #dispatch(parcel: Parcel): void {
    const way = this.#ways.get(parcel.queue)
    if (way === undefined) {
      const waiting = this.#waiting.get(parcel.queue)
      if (waiting !== undefined) return void waiting.push(parcel)
      this.#waiting.set(parcel.queue, [])
      this.#explore(parcel, routesTo(parcel))
    } else if ("_tag" in way) this.#finish(parcel, way)
    else this.#transmit(parcel, way, (reason) => this.#finish(parcel, reason))
  }

  #explore(parcel: Parcel, [route, ...others]: ReadonlyArray<Route>): void {
    if (route === undefined) return
    const { queue } = parcel
    this.#transmit(parcel, route, (answer) => {
      if (answer !== undefined && leadsNowhere(answer) && others.length > 0) return this.#explore(parcel, others)
      const reason =
        answer?._tag === "Unroutable" ? new Unroutable({ message: `there is no queue "${printable(queue)}"` }) : answer
      if (reason === undefined || !isAboutSize(reason)) this.#ways.set(queue, reason ?? route)
      const waiting = this.#waiting.get(queue) ?? []
      this.#waiting.delete(queue)
      this.#finish(parcel, reason)
      for (const next of waiting) this.#dispatch(next)
    })
  }

  #transmit(parcel: Parcel, route: Route, done: Done): void {
    let answered = false
    const ticket = this.#outbound.send(requestOf(parcel.messageFor(route)), (reason) => {
      answered = true
      this.#tickets.delete(parcel)
      done(reason)
    })
    if (!answered) this.#tickets.set(parcel, ticket)
  }

  #finish(parcel: Parcel, reason: Reason | undefined): void {
    this.pending--
    parcel.done(reason)
    this.#watch.changed()
  }
}

const isAboutSize = (reason: Reason): boolean =>
  reason._tag === "Refused" && reason.cause?.reason._tag === "MessageTooLarge"
