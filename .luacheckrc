std = "lua51"
max_line_length = 120
read_globals = { "redis", "cjson", "KEYS", "ARGV" }

-- The prelude's locals are used by the scripts that are appended to it.
stds.prelude = {
  read_globals = {
    "NUMBERS", "OPEN", "LOADING", "REPAIRING",
    "int", "now_ms", "read_state", "position", "entry_at", "journal", "is_type", "fenced_up_to",
    "orders_in", "holding_of",
  },
}
files["lua"] = { std = "+prelude" }
files["lua/prelude.lua"] = { std = "lua51", ignore = { "211" } }
files["benches"] = { globals = { "wrk", "init", "request" } }
stds.attached = { read_globals = { "MARKER_LASTS_S", "read", "refusal_in", "AT", "store", "remove", "digits" } }
files["lua/attached_*.lua"] = { std = "lua51+attached" }
files["lua/attached_prelude.lua"] = { std = "lua51", ignore = { "211" } }
