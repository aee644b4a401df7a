// CSV and TSV, quoted as RFC 4180 says, and as spreadsheets save them.
#include <algorithm>

#include "base/words.h"
#include "data/example_keys.h"
#include "data/framer.h"

namespace yoke {
namespace {

constexpr size_t npos = std::string_view::npos;

struct Cell {
  std::string_view text;  // Without its outer quotes. Inner ones are still doubled.
  bool quoted = false;
};

struct Row {
  std::vector<Cell> cells;
  size_t end = 0;  // After its line end.
  std::string_view fault;

  int64_t filled() const {
    return std::ranges::count_if(cells, [](const Cell& cell) { return !cell.text.empty(); });
  }
};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// The rows of a text whose lines are all whole.
struct Rows {
  std::string_view text;
  bool at_end = false;

  size_t line_end(size_t at) const { return std::min(text.find('\n', at), text.size()); }
  size_t next_line(size_t at) const { return std::min(line_end(at) + 1, text.size()); }

  size_t closing_quote(size_t at) const {
    at = text.find('"', at + 1);
    while (at != npos && text.substr(at + 1).starts_with('"')) at = text.find('"', at + 2);
    return at;
  }

  // Returns false if the row goes on beyond the text. A row with a stray quote ends with its first line, so
  // that it does not take good ones with it.
  bool read(size_t start, char separator, Row& row) const {
    row.cells.clear();
    row.fault = {};
    const auto bad = [&](std::string_view fault) {
      row.fault = fault;
      row.end = next_line(start);
      return true;
    };
    for (size_t at = start, last = line_end(start);; ++at) {
      size_t stop = std::min(text.substr(0, last).find(separator, at), last);
      Cell cell{text.substr(at, stop - at)};
      if (cell.text.starts_with('"')) {
        const size_t close = closing_quote(at);
        if (close == npos) return at_end && bad("a quote is never closed, or the file is cut off");
        if (close > last) last = line_end(close);
        if (close + 1 == last || text[close + 1] == separator) {
          cell = {text.substr(at + 1, close - at - 1), true};
          stop = close + 1;
        } else if (separator != '\t' || close > stop) {  // TSV is often written with no quoting at all.
          return bad("a quoted cell goes on after its closing quote");
        }
      }
      row.cells.push_back(cell);
      at = stop;
      if (at == last) break;
    }
    const Cell& cell = row.cells.back();
    row.end = next_line(cell.text.data() + cell.text.size() - text.data());
    return true;
  }
};

class TableFramer final : public Framer {
 public:
  TableFramer(TextFormat format, std::string field, Task task)
      : field_(std::move(field)), task_(task), separators_(format == TextFormat::tsv ? "\t" : ",;\t|") {}

  size_t frame(std::string_view text, bool at_end, std::vector<Record>& records) override {
    const Rows rows{at_end ? text : text.substr(0, text.rfind('\n') + 1), at_end};
    size_t at = header_.empty() ? find_header(rows, records) : 0;
    if (header_.empty()) return at;
    for (; at < rows.text.size(); at = row_.end) {
      // Files that were joined with `cat` keep their marks and their headers.
      const size_t start = at + (text.substr(at).starts_with(utf8_mark) ? utf8_mark.size() : 0);
      if (!rows.read(start, separator_, row_)) break;
      if (joins_whole_rows(rows, start)) {
        row_.fault = "a quote joins lines that could each be a whole row";
        row_.end = rows.next_line(start);
      }
      records.push_back(record_of_row(text, start));
    }
    return at;
  }

 private:
  static constexpr int most_titles = 20;

  // In a TSV file without quoting, one text may begin with a quote and a later one end with one. A doubled
  // quote shows that the file has quoting.
  bool joins_whole_rows(const Rows& rows, size_t start) const {
    if (separator_ != '\t' || named_ < 2 || rows.next_line(start) == row_.end) return false;
    const auto escapes = [](const Cell& cell) { return cell.quoted && cell.text.find('"') != npos; };
    if (std::ranges::any_of(row_.cells, escapes)) return false;
    for (size_t at = start; at < row_.end; at = rows.next_line(at)) {
      const std::string_view line = rows.text.substr(at, rows.line_end(at) - at);
      if (std::ranges::count(line, '\t') + 1 != static_cast<int64_t>(named_)) return false;
    }
    return true;
  }

  Record record_of_row(std::string_view text, size_t at) const {
    const auto bad = [&](std::string_view cause) {
      return Record{.at = at,
                    .fault = Fault{fmt::format("{}. A cell that holds {:?}, a quote or a line end must be in "
                                               "quotes, with its own quotes doubled.",
                                               cause, std::string_view(&separator_, 1))}};
    };
    if (!row_.fault.empty()) return bad(row_.fault);
    if (is_blank(row_) || repeats_header()) return {.at = at};
    size_t count = row_.cells.size();
    while (count > header_.size() && row_.cells[count - 1].text.empty()) --count;
    if (count < named_ || count > header_.size()) {
      return bad(fmt::format("the row has {}, and the header {}",
                             counted(static_cast<int64_t>(count), "cell"), named_));
    }
    if (task_ != Task::pretrain) return {.at = at, .cells = named_cells()};
    const Cell& cell = row_.cells[column_];
    const size_t begin = cell.text.data() - text.data();
    return {at, begin, begin + cell.text.size(), cell.quoted};
  }

  std::vector<Member> named_cells() const {
    std::vector<Member> cells(named_);
    for (size_t i = 0; i < named_; ++i) {
      cells[i].key = header_[i];
      if (!is_example_key(header_[i])) continue;
      const Cell& cell = row_.cells[i];
      cells[i].value = cell.quoted ? with_single_quotes(cell.text) : std::string(cell.text);
    }
    return cells;
  }

  // The first column that marks these names as the header's.
  size_t marking_column(const std::vector<std::string>& names) const {
    const auto marks = [&](const std::string& name) {
      return task_ == Task::pretrain ? name == field_ : marks_examples(name);
    };
    return std::ranges::find_if(names, marks) - names.begin();
  }

  std::optional<Fault> repeated_column(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      if (task_ == Task::pretrain ? name != field_ : !is_example_key(name)) continue;
      if (const auto count = std::ranges::count(names, name); count > 1) {
        return Fault{fmt::format("{} columns are named {:?}. Rename the others.", count, name)};
      }
    }
    return std::nullopt;
  }

  static bool is_blank(const Row& row) {
    return row.fault.empty() && std::ranges::all_of(row.cells, [](const Cell& cell) {
             return (cell.quoted ? cell.text : trimmed(cell.text)).empty();
           });
  }

  bool repeats_header() const {
    return named_ > 1 &&
           std::ranges::equal(row_.cells, header_, {}, [](const Cell& cell) { return trimmed(cell.text); });
  }

  static std::vector<std::string> names_in(const Row& row) {
    std::vector<std::string> names;
    for (const Cell& cell : row.cells) names.emplace_back(trimmed(cell.text));
    return names;
  }

  // Reads the row with the separator that shows the field, or else with the one that gives most cells.
  bool read_with_best_separator(const Rows& rows, size_t at) {
    Row best;
    for (const char separator : separators_) {
      if (!rows.read(at, separator, row_)) return false;
      const std::vector<std::string> names = names_in(row_);
      if (row_.fault.empty() && marking_column(names) < names.size()) {
        separator_ = separator;
        return true;
      }
      if (best.end == 0 || row_.cells.size() > best.cells.size()) best = row_;
    }
    row_ = std::move(best);
    return true;
  }

  // Returns where the rows begin, or 0 if that is beyond the text. Titles, which are rows with one cell
  // filled, may come first, if the header has several.
  size_t find_header(const Rows& rows, std::vector<Record>& records) {
    std::optional<Record> missing;
    int titles = 0;
    size_t at = 0;
    if (rows.text.starts_with("sep=") && rows.line_end(0) == 5) {  // Excel's hint.
      separators_ = std::string(1, rows.text[4]);
      at = rows.next_line(0);
    }
    for (; at < rows.text.size() && titles <= most_titles; at = row_.end) {
      if (!read_with_best_separator(rows, at)) return 0;
      if (is_blank(row_)) continue;
      std::vector<std::string> names = names_in(row_);
      const bool is_marked = row_.fault.empty() && marking_column(names) < names.size();
      const std::optional<Fault> repeated = is_marked ? repeated_column(names) : std::nullopt;
      if (is_marked && !repeated && (titles == 0 || row_.filled() > 1)) return take_header(std::move(names));
      if (repeated) {
        missing = {.at = at, .fault = repeated};
      } else if (!missing) {
        missing = {.at = at,
                   .fault = task_ == Task::pretrain ? missing_field_fault(field_, "header", names)
                                                    : unknown_form_fault(task_, "header", names)};
      }
      titles += row_.filled() > 1 ? most_titles + 1 : 1;
    }
    if (!missing || (titles <= most_titles && !rows.at_end)) return 0;
    missing->fault->fatal = true;
    records.push_back(*missing);
    return rows.text.size();
  }

  size_t take_header(std::vector<std::string> names) {
    header_ = std::move(names);
    column_ = marking_column(header_);
    named_ = header_.size();
    while (named_ > column_ + 1 && header_[named_ - 1].empty()) --named_;
    return row_.end;
  }

  std::string field_;
  Task task_;
  std::string separators_;  // Those that the header may have.
  char separator_ = ',';
  std::vector<std::string> header_;
  size_t column_ = 0;
  size_t named_ = 0;  // The header's cells, less the empty ones at its end.
  Row row_;
};

}  // namespace

std::unique_ptr<Framer> table_framer(TextFormat format, std::string field, Task task) {
  return std::make_unique<TableFramer>(format, std::move(field), task);
}

}  // namespace yoke
