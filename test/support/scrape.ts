const LABEL = /([a-zA-Z_]\w*)="((?:[^"\\\n]|\\["\\n])*)"/g
const SAMPLE = new RegExp(`^(?<name>[a-zA-Z_:][\\w:]*)(?<labels>\\{(?:${LABEL.source}[,}])+)? (?<value>[-+\\d.e]+)$`)

const unescape = (text: string): string =>
  text.replace(/\\(.)/g, (_, character) => (character === "n" ? "\n" : character))

/** Reads Prometheus's text format. Throws for a line that is not valid, a repeated series or a sample with no type. */
export const parseScrape = (text: string) => {
  if (!text.endsWith("\n")) throw new Error("The scrape does not end with a line end")
  const types = new Set<string>()
  const samples = new Map<string, { name: string; labels: Record<string, string>; value: number }>()
  for (const line of text.slice(0, -1).split("\n")) {
    const [, kind, family = ""] = /^# (HELP|TYPE) (\S+) ./.exec(line) ?? []
    if (kind === "TYPE" && types.has(family)) throw new Error(`A second type: ${line}`)
    if (kind === "TYPE") types.add(family)
    if (kind !== undefined) continue
    const { labels = "", name = "", value } = SAMPLE.exec(line)?.groups ?? {}
    if (!types.has(name) && !types.has(name.replace(/_(bucket|sum|count)$/, ""))) throw new Error(`Not valid: ${line}`)
    if (samples.has(name + labels)) throw new Error(`A repeated series: ${line}`)
    const pairs = [...labels.matchAll(LABEL)].map(([, key, escaped = ""]) => [key, unescape(escaped)])
    samples.set(name + labels, { name, labels: Object.fromEntries(pairs), value: Number(value) })
  }
  const series = (name: string, labels: Record<string, string> = {}) =>
    [...samples.values()].filter(
      (sample) =>
        sample.name === `effect_rabbitmq_${name}` &&
        Object.entries(labels).every(([key, value]) => sample.labels[key] === value)
    )
  return {
    /** The library's series of this name, without its prefix, that have these labels. */
    series,
    /** The value of each such series, by one of its labels. */
    by: (label: string, name: string, labels?: Record<string, string>) =>
      Object.fromEntries(series(name, labels).map((sample) => [sample.labels[label], sample.value]))
  }
}
