// An extender that does nothing: it passes every node and gives each the same score.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"net/http"
)

type args struct {
	NodeNames []string
}

type hostPriority struct {
	Host  string
	Score int64
}

func verb(answer func(args) any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request args
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		json.NewEncoder(w).Encode(answer(request))
	}
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8888", "where to listen")
	keep := flag.Int("keep", 0, "pass only this many nodes, as a shortlist does")
	flag.Parse()
	http.Handle("/filter", verb(func(request args) any {
		if *keep > 0 {
			request.NodeNames = request.NodeNames[:min(*keep, len(request.NodeNames))]
		}
		return request
	}))
	http.Handle("/prioritize", verb(func(request args) any {
		scores := make([]hostPriority, len(request.NodeNames))
		for i, name := range request.NodeNames {
			scores[i] = hostPriority{name, 5}
		}
		return scores
	}))
	log.Print("listening")
	log.Fatal(http.ListenAndServe(*listen, nil))
}
